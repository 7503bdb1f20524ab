"""The sites as the main server knows them: their sizes, and how much each one's sums weigh."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from healsplit_flwr.defense.sums import trust
from healsplit_flwr.defense.sums.pool import Answer, Pool
from healsplit_flwr.defense.sums.requests import Request, shapes
from healsplit_flwr.defense.sums.summaries import Terms
from healsplit_flwr.types import Record, Verdict

_LATE_COUNTS = 0.15
"""A site that missed the first exchange sends its counts in a later one, for this part of its share."""
_VECTORS = ("directions", "sums", "spread", "gradient")
_LEAST_WEIGHT = 0.25
"""A site whose weight would fall below this is left out of the exchange."""


class Panel:
    """Its public tensors have a row for each site, and are its state."""

    def __init__(self, classes: int, width: int, mus: Mapping[str, float], root: Record | None) -> None:
        self.sites, self._mus = list(mus), torch.tensor(list(mus.values())).float().clamp_min(1e-6)
        self._classes, self._width, self._root = classes, width, root
        self.counts, self.count_noises = torch.zeros(len(mus), classes), torch.zeros(len(mus))
        self.counted, self.expelled, self.opposed = torch.zeros(3, len(mus), dtype=torch.bool)

    @property
    def prior(self) -> Tensor:
        """(classes,): each one's share at the sites that are not excluded."""
        rows = (self.counted & ~self.expelled).nonzero()[:, 0]
        counts = self._pool(rows, []).counts if len(rows) else torch.ones(self._classes)
        return counts / counts.sum()

    def ask(self, request_for: Callable[[int], Request]) -> dict[str, Request]:
        requests = {}
        for row in (~self.expelled).nonzero()[:, 0].tolist():
            request = request_for(row)
            if not self.counted[row] and "counts" not in request.shares:
                shares = {name: share * (1 - _LATE_COUNTS) for name, share in request.shares.items()}
                shares["counts"] = sum(request.shares.values()) * _LATE_COUNTS
                request = replace(request, shares=shares)
            requests[self.sites[row]] = request
        return requests

    def judge(
        self, requests: Mapping[str, Request], answers: Mapping[str, Mapping[str, Tensor]], head: Tensor
    ) -> tuple[Pool, dict[str, Verdict]]:
        """Return the answers that count, and a verdict on each site that answered."""
        verdicts, sound = dict.fromkeys(answers, Verdict("excluded", "it has lost its say")), {}
        for row, site in enumerate(self.sites):
            if site in answers and site in requests:
                if isinstance(answer := self._read(row, requests[site], answers[site]), str):
                    verdicts[site] = Verdict("excluded", answer)
                else:
                    verdicts[site], sound[row] = Verdict("kept"), answer
        pool = self._pool(torch.tensor(list(sound), dtype=torch.int64), list(sound.values()))

        def without(mask: Tensor, reason: str) -> Pool:
            verdicts.update(
                {self.sites[row]: Verdict("excluded", reason) for row in pool.rows[mask].tolist()}
            )
            kept = pool.only(~mask)
            return self._pool(kept.rows, kept.answers)

        judges = "the root" if self._root else "most other sites"
        if "sums" in pool:
            refuted = self._refuted(pool, requests[self.sites[min(sound)]])
            self.expelled[pool.rows[refuted]] = True
            pool = without(refuted, f"its labels contradict {judges}")
        if "gradient" in pool:
            stances = self._stances(pool, requests[self.sites[min(sound)]])
            # Later gradients are too small to judge, so a site stays out until it clearly agrees again.
            self.opposed[pool.rows] = (stances < 0) | (self.opposed[pool.rows] & (stances == 0))
            pool = without(self.opposed[pool.rows], f"it pulls against {judges}")
        influence = self._influence(pool, head)
        pool = without(influence < _LEAST_WEIGHT, "it pulls far harder than the other sites")
        return replace(pool, weights=pool.weights * influence[influence >= _LEAST_WEIGHT]), verdicts

    def _read(self, row: int, request: Request, sent: Mapping[str, Tensor]) -> Answer | str:
        """The answer, or why it does not count. Sums that no data could give exclude a site for good."""
        if {name: value.shape for name, value in sent.items()} != shapes(request, self._classes, self._width):
            return "its sums are not those that were asked for"
        values = {name: value.float() for name, value in sent.items()}
        noises = {name: float(1 / self._mus[row]) / share**0.5 for name, share in request.shares.items()}
        counts, noise = values.get("counts", self.counts[row]), noises.get("counts", self.count_noises[row])
        size = trust.most_samples(counts, float(noise))
        if not all(trust.is_possible(values[name], noises[name], size) for name in values):
            self.expelled[row] = True
            return "no data could give its sums"
        self.counts[row], self.count_noises[row], self.counted[row] = counts, noise, True
        return Answer(values, noises)

    def _pool(self, rows: Tensor, answers: list[Answer]) -> Pool:
        pool = Pool(rows, answers, torch.ones(len(rows)), self.counts[rows], self.count_noises[rows])
        return replace(pool, weights=trust.base_weights(pool.sizes, self._mus[rows]))

    def _refuted(self, pool: Pool, request: Request) -> Tensor:
        (sums, noises), counts = pool.stacked("sums"), pool.class_counts.clamp_min(0)
        if self._root:
            return trust.refuted_by_root(sums, counts, noises, *self._root_terms(request, "sums"))
        return trust.refuted_by_peers(sums, counts, noises)

    def _stances(self, pool: Pool, request: Request) -> Tensor:
        values, noises = pool.stacked("gradient")
        if self._root:
            return trust.stances_by_root(values, noises, *self._root_terms(request, "gradient"))
        return trust.stances_by_peers(values, noises, pool.sizes, pool.skews)

    def _influence(self, pool: Pool, head: Tensor) -> Tensor:
        views = [pool.stacked(name) for name in _VECTORS if name in pool]
        if "gradient" in pool:  # The noise hides little in the few directions that the head uses.
            views.append((views[0][0] @ torch.linalg.qr(head.T).Q, views[0][1]))
        weights = [trust.influence_weights(*view, pool.sizes, pool.skews) for view in views]
        return torch.stack([torch.ones(len(pool.rows)), *weights]).amin(0)

    def _root_terms(self, request: Request, name: str) -> tuple[Tensor, Tensor]:
        assert self._root
        clean = replace(request, tensors={key: t for key, t in request.tensors.items() if key != "rate"})
        left, right = Terms(clean, self._root.smashed, self._root.labels, self._classes).factors(name)
        return left.float(), right.float()
