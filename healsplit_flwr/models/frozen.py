"""A client half that never changes, so that it needs to see each sample only once."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.feature_store import FeatureStore, key_of
from healsplit_flwr.support.compute import in_parallel, one_thread_each
from healsplit_flwr.support.progress import tracked
from healsplit_flwr.support.seeds import seeded
from healsplit_flwr.types import Samples, Task

_BATCH = 32
_CHUNK = 256
_STEADY = key_of(b"steady")


class Frozen(nn.Module):
    """It has no parameters and an empty state dict, so nothing of it is sent, averaged or checkpointed.

    Its network is loaded when a sample is first missing from the cache.
    """

    def __init__(self, load: Callable[[], nn.Module], identity: str) -> None:
        super().__init__()
        self.digest = hashlib.sha256(identity.encode()).hexdigest()
        self._load, self._lock = load, threading.Lock()
        self._loaded: list[nn.Module] = []  # In a list, where torch does not look for it.
        self._store = FeatureStore(self.digest[:32])

    @classmethod
    def of(cls, network: nn.Module, example: Tensor) -> "Frozen":
        """Its answer to `example` names it too, since the same weights may serve other code."""
        digest = hashlib.sha256(str(network).encode())
        for name, value in network.state_dict().items():
            digest.update(name.encode() + value.contiguous().flatten().view(torch.uint8).numpy().tobytes())
        frozen = cls(lambda: network, digest.hexdigest())
        with torch.no_grad():
            answer = frozen.network(example).contiguous().numpy()
        frozen._store = FeatureStore(hashlib.sha256(digest.digest() + answer.tobytes()).hexdigest()[:32])
        return frozen

    @property
    def network(self) -> nn.Module:
        with self._lock:
            if not self._loaded:
                self._loaded.append(self._load().eval().requires_grad_(False))
        return self._loaded[0]

    def require_steady(self, task: Task, model: str) -> None:
        """A sample's first answer is kept for good, so it must be the answer in any batch and at any time."""
        if self._store.known([_STEADY]):
            return
        with seeded("steady"), torch.no_grad():
            samples, network = kind_of(task).probe(4), self.network.cpu()
            first, second = (network(samples[[0, other, 3]])[0] for other in (1, 2))
        if (first - second).norm() > 1e-3 * first.norm():
            raise HealSplitError(
                f"The frozen half of {model} answers differently twice for one sample: it draws random "
                "numbers or mixes a batch's samples in eval mode. Choose a model that does neither."
            )
        self._store.write({_STEADY: np.ones(1)})

    def __deepcopy__(self, memo: Any) -> "Frozen":
        twin = Frozen(self._load, "")
        vars(twin).update({name: vars(self)[name] for name in ("digest", "_lock", "_loaded", "_store")})
        return twin

    def forward(self, images: Tensor) -> Tensor:
        if images.requires_grad:
            return self.network.to(images.device)(images)
        return self.features(self._compute(images.cpu(), images.device.type)).to(images.device)

    def features(self, keys: Tensor) -> Tensor:
        found = self._store.read(keys.tolist())
        return torch.from_numpy(np.stack([found[key] for key in keys.tolist()]))

    def encode(self, samples: Samples, device: str, *, progress: bool = False) -> "Encoded":
        """Compute what the cache lacks. Samples with a `fingerprint` that it knows are not even read."""
        if not (name := getattr(samples, "fingerprint", "")):
            return Encoded(self, *self._list(samples, device, progress))
        if not (found := self._store.read([listing := key_of(name.encode())])):
            with self._store.alone(listing):  # Another process may be at the same work.
                found = self._store.read([listing]) or {
                    listing: self._list(samples, device, progress).numpy()
                }
                self._store.write(found)
        return Encoded(self, *torch.from_numpy(found[listing]))

    def _list(self, samples: Samples, device: str, progress: bool) -> Tensor:
        """(2, samples): the keys and the labels."""
        parts = [torch.empty(2, 0, dtype=torch.int64)]
        for start in tracked(
            range(0, len(samples), _CHUNK), f"Encoding {len(samples):,} samples, once", shown=progress
        ):
            images, labels = samples.batch(torch.arange(start, min(start + _CHUNK, len(samples))))
            parts.append(torch.stack([self._compute(images, device), labels]))
        return torch.cat(parts, 1)

    def _compute(self, images: Tensor, device: str) -> Tensor:
        """Make sure that the cache holds these images' features, and return their keys."""
        keys = [content_key(image) for image in images]
        known = self._store.known(keys)
        if missing := {key: row for row, key in enumerate(keys) if key not in known}:
            network = self.network.to(device)

            @torch.no_grad()
            def run(rows: Tensor) -> Tensor:
                with torch.autocast(device, enabled=False):
                    return network(images[rows].to(device)).cpu()

            if not images.is_floating_point():  # Padded samples go quicker beside others of their length.
                missing = dict(sorted(missing.items(), key=lambda item: int(images[item[1]].count_nonzero())))
            with one_thread_each():
                features = torch.cat(in_parallel(run, torch.tensor([*missing.values()]).split(_BATCH)))
            self._store.write(dict(zip(missing, features.contiguous().numpy(), strict=True)))
        return torch.tensor(keys)


@dataclass(frozen=True)
class Encoded:
    """Samples as a frozen half gives them, as `types.Samples`."""

    half: Frozen
    keys: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.keys)

    def batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.half.features(self.keys[rows]), self.labels[rows]


def content_key(values: Tensor) -> int:
    return key_of(repr(tuple(values.shape)).encode() + values.detach().contiguous().numpy().tobytes())
