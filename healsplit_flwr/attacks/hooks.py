"""One attacker's round: its attacks, applied in order to their shares of its samples."""

from collections.abc import Sequence

import torch
from torch import Tensor

from healsplit_flwr.aggregation.weights import WeightLayout
from healsplit_flwr.attacks.base import Attack, AttackContext
from healsplit_flwr.defense.sums import Request
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Hooks, Weights


class AttackHooks(Hooks):
    def __init__(
        self, attacks: Sequence[Attack], context: AttackContext, *, client: str, samples: int
    ) -> None:
        self._attacks = [attack for attack in attacks if context.round >= attack.start]
        self._context = context
        # A share always means the same samples, in every round and for every part of a mix.
        order = torch.randperm(samples, generator=generator(context.shared_seed, client, "share"))
        self._ranks = (order + 0.5) / samples
        self._batch_ranks = torch.empty(0)
        self._left = 0
        self._changed: list[Tensor] = []
        self._labels: list[Tensor] = []

    def poisoned_rows(self) -> list[int]:
        """The samples sent so far that an attack really changed, by position."""
        return torch.cat(self._changed).nonzero()[:, 0].tolist() if self._changed else []

    def poisoned_labels(self) -> list[int]:
        """The labels under which those samples were sent."""
        return torch.cat(self._labels)[self.poisoned_rows()].tolist() if self._labels else []

    def poison(self) -> dict[int, int]:
        return dict(zip(self.poisoned_rows(), self.poisoned_labels(), strict=True))

    def draw(self, rows: Tensor) -> Tensor:
        for attack in self._attacks:
            rows = attack.draw(rows, self._context)
        self._left = len(rows)
        return rows

    def inputs(self, images: Tensor, labels: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        self._batch_ranks, self._left = self._ranks[rows], self._left - len(rows)
        self._context.memo.update({"rows": rows, "last batch": self._left == 0})
        self._changed.append(torch.zeros(len(rows), dtype=torch.bool))
        return self._apply("inputs", images, labels)

    def smashed(self, smashed: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        smashed, labels = self._apply("smashed", smashed, labels)
        self._labels.append(labels)
        return smashed, labels

    def weights(self, trained: Weights) -> Weights:
        layout, start = WeightLayout.of(self._context.halves.client), self._context.start
        update = honest = layout.vector(trained) - layout.vector(start)
        for attack in self._attacks:
            update = attack.update(update.clone(), self._context)
        return trained if torch.equal(update, honest) else trained | layout.moved(start, update)

    def sums(self, released: dict[str, Tensor], request: Request) -> dict[str, Tensor]:
        for attack in self._attacks:
            released = attack.sums(released, request, self._context)
        return released

    def _apply(self, hook: str, batch: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        for attack in self._attacks:
            chosen = self._batch_ranks < attack.share
            if chosen.any():
                new_batch, new_labels = getattr(attack, hook)(batch.clone(), labels.clone(), self._context)
                self._changed[-1] |= chosen & (
                    (new_batch != batch).flatten(1).any(1) | (new_labels != labels)
                )
                batch = torch.where(chosen.view(-1, *[1] * (batch.ndim - 1)), new_batch, batch)
                labels = torch.where(chosen, new_labels, labels)
        return batch, labels
