"""What the rounds showed of each of a client's samples. Early rounds saw them before the model knew them."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class VoteHistory:
    keys: Tensor
    """Sorted."""
    sums: Tensor
    """(samples, classes + 1): the votes as shares and, last, how often the sample was corrupt."""

    @classmethod
    def of(cls, keys: Tensor, votes: Tensor, corrupt_keys: Tensor) -> "VoteHistory":
        voted = votes.any(1)
        shares = functional.pad(functional.normalize(votes[voted], p=1), (0, 1))
        corrupt = functional.pad(torch.ones(len(corrupt_keys), 1), (votes.shape[1], 0))
        return _summed(torch.cat([keys[voted], corrupt_keys]), torch.cat([shares, corrupt]))

    def __add__(self, other: "VoteHistory") -> "VoteHistory":
        return _summed(torch.cat([self.keys, other.keys]), torch.cat([self.sums, other.sums]))

    def read(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """The mean votes (samples, classes), and how often each sample was corrupt. Zeros for a new one."""
        places = torch.searchsorted(self.keys, keys)
        found = functional.pad(self.sums, (0, 0, 0, 1))[places]
        found *= (functional.pad(self.keys, (0, 1))[places] == keys)[:, None]
        return functional.normalize(found[:, :-1], p=1), functional.normalize(found, p=1)[:, -1]


def _summed(keys: Tensor, values: Tensor) -> VoteHistory:
    unique, places = keys.unique(return_inverse=True)
    return VoteHistory(unique, values.new_zeros(len(unique), values.shape[1]).index_add_(0, places, values))
