"""Whether healing is worth a part of the budget, and what each site is told of its errors.

A cheap tally shows which sites err. Only those are asked where their errors fall, and only if the noise lets
that show. Only errors with a pattern are then corrected: scattered ones hardly move a linear head.
"""

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.defense.labels import bayes
from healsplit_flwr.defense.sums import reliability
from healsplit_flwr.defense.sums.pool import Pool
from healsplit_flwr.defense.sums.reliability import Calibration
from healsplit_flwr.types import ErrorRate

_LEAST_SHARE, _MOST_SHARE = 0.02, 0.06
"""Of the budget, for counting where errors fall."""
_LEAST_ROOM, _ROOM = 1.25, 2.5
"""An error's expected count over the noise's reach: the least that is worth asking for, and the aim."""
_HINT = 1.0
"""The gain in log-likelihood from which sites are told that they seem to err. Each checks that itself."""
_LATER = 0.7
"""The weight of a later count, for which the head knew the classes better."""
_SYSTEMATIC = 0.25
"""Errors are corrected if their pattern predicts this share of them. It is low, as noise blurs patterns."""
_MOST_MISSED = 0.6
"""If the sure guesses miss more labels than this, the head is too weak to correct any."""
_RIDGE = 0.1


class Corrections:
    """Its public tensors are its state. Those without a remark have a row for each site."""

    def __init__(self, sites: int, classes: int) -> None:
        self.rates = torch.zeros(sites, 3)
        """As `ErrorRate`."""
        self.judged, self.suspected, self.corrected = torch.zeros(3, sites, dtype=torch.bool)
        self.patterns = torch.zeros(0, classes, classes)
        """Empty until errors are counted."""
        self.share = torch.tensor(0.0)
        """What a suspected site spends on a count, or 0 if that is hopeless."""

    def rate(self, row: int) -> ErrorRate:
        return ErrorRate(*self.rates[row].tolist())

    def tensors(self, row: int) -> dict[str, Tensor]:
        """For a site's request: its rate if it seems to err, and its pattern if that is to be corrected."""
        rate = {"rate": self.rates[row, 0].clone()} if self.suspected[row] or self.corrected[row] else {}
        return rate | ({"pattern": self.patterns[row].clone()} if self.corrected[row] else {})

    def counting(self, row: int) -> dict[str, float]:
        """The share for a count, if the site is to send one. After the first, only corrected sites do."""
        wanted = self.corrected if len(self.patterns) else self.suspected
        return {"confusion": float(self.share)} if wanted[row] and self.share else {}

    def read_first_tallies(self, pool: Pool, prior: Tensor, share: float) -> None:
        """A suspicion is enough here: it only asks for a count. `share` is what the tallies cost."""
        self._read(pool, prior)
        rows, suspected = pool.rows, self.suspected[pool.rows]
        # Half of a class's errors are among the sure guesses, and at best they all have one label.
        count = (pool.weights * pool.sizes * self.rates[rows, 0]) @ suspected.float() / len(prior) / 2
        noise = float((pool.parts("tally")[2] * suspected).norm()) * share**0.5
        edge = reliability.clearance(len(prior)) * noise
        if count * _MOST_SHARE**0.5 > _LEAST_ROOM * edge:
            self.share = (_ROOM * edge / count).square().clamp(_LEAST_SHARE, _MOST_SHARE)

    def read_last_tallies(self, pool: Pool, prior: Tensor, clean: Calibration) -> Calibration:
        """Return the head's calibration: to the true classes if errors are shown, and else to the labels."""
        found, rows, tally = self._read(pool, prior), pool.rows, pool.total("tally")
        gain, clean_sites = found.log_likelihood - clean.log_likelihood, ~self.suspected[rows]
        self.suspected[rows] &= gain > _HINT
        self.corrected[rows] &= gain > bayes.EVIDENCE
        sharp = reliability.blur(tally, pool.noise("tally"), found.chances) <= bayes.SHARP
        telling = tally[..., 1].sum() > reliability.OVER_CHANCE * prior.square().sum() * pool.size
        proven = telling & (gain > bayes.EVIDENCE)
        self.judged[rows] = self.corrected[rows] | (sharp & (clean_sites | proven))
        return found if self.corrected.any() or (proven and self.suspected.any()) else clean

    def read_confusions(self, pool: Pool, prior: Tensor) -> Tensor | None:
        """When corrections begin, return the matrix that takes the errors out of the head's rows."""
        rows, confusions, noises = pool.parts("confusion")
        found, total = reliability.patterns(confusions, noises, prior), confusions.sum(0)
        sizes = (pool.weights * pool.sizes)[torch.isin(pool.rows, rows)]
        # The tally cannot tell all systematic errors from doubt, so the count sets the rates' level.
        level = (1 - total.trace() / total.sum().clamp_min(1)).clamp(0, 1)
        factor = level * sizes.sum() / (sizes @ self.rates[rows, 0]).clamp_min(1e-6)
        self.rates[rows] = (factor * self.rates[rows]).clamp(max=1)
        if len(self.patterns):
            self.patterns[rows] = self.patterns[rows].lerp(found, _LATER)
            return None
        self.patterns = torch.zeros(len(self.rates), *total.shape).index_copy_(0, rows, found)
        own, shared = reliability.foretold(found, prior), reliability.foretold(found.mean(0), prior)
        # One site's counts are so noisy that its own pattern must be twice as clear as the federation's.
        self.corrected[rows] = (shared.maximum(own / 2) > _SYSTEMATIC) & (level < _MOST_MISSED)
        if not self.corrected.any():
            return None
        moved = sizes * self.rates[rows, 0] * self.corrected[rows] / pool.size
        eye = torch.eye(len(prior))
        table = (1 - moved.sum()) * eye + torch.einsum("s,scl->cl", moved, found)
        # Each label's row of the head is a mix of the rows of the classes that were given that label.
        mix = functional.normalize(table.T, p=1)
        return (1 + _RIDGE) * torch.linalg.solve(mix.T @ mix + _RIDGE * eye, mix.T)

    def _read(self, pool: Pool, prior: Tensor) -> Calibration:
        found = reliability.calibrate(pool.total("tally"), pool.noise("tally"), prior, errors=True)
        rows, tallies, noises = pool.parts("tally")
        self.rates[rows] = torch.tensor(reliability.site_rates(tallies, noises, found.chances, len(prior)))
        self.suspected[rows] = self.rates[rows, 1] > bayes.NOTABLE
        return found
