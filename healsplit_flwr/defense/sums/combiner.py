"""The main server's side: it asks for sums, judges their senders, and trains the head.

Exchange 1 finds the features' center. Exchange 2 gives the classes' means, and the directions in which the
features spread most. The next ones are steps of gradient descent, and the last calibrates the probabilities.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from healsplit_flwr.defense.sums import reliability
from healsplit_flwr.defense.sums.corrections import Corrections
from healsplit_flwr.defense.sums.frame import Frame, first_head, fit_frame, probes, usual_length
from healsplit_flwr.defense.sums.panel import Panel
from healsplit_flwr.defense.sums.pool import Pool
from healsplit_flwr.defense.sums.requests import Request, axis_count, statistic_shapes
from healsplit_flwr.types import ErrorRate, Record, Verdict

_STEPS = 6
EXCHANGES = _STEPS + 3
_CENTER = {"directions": 0.01, "lengths": 0.003, "counts": 0.02}
_MEANS = {"sums": 0.2, "spread": 0.025, "lengths": 0.003}
_FIRST_TALLY, _LAST_TALLY = 0.01, 0.03
_STEP = (1 - 1e-9 - sum(_CENTER.values()) - sum(_MEANS.values()) - _LAST_TALLY) / _STEPS
"""A step's share. What it spends on the labels' errors is taken from its gradient."""
_COUNTING = (1, 3)
"""The steps in which sites may be asked where their errors fall."""
_RATE, _MOMENTUM, _DECAY = 0.35, 0.5, 0.2


def most_values(classes: int, width: int) -> int:
    """The most numbers that are asked of one site in a whole run."""
    names = [*_CENTER, *_MEANS, *["gradient"] * _STEPS, "tally"]
    names += ["tally", *["confusion"] * len(_COUNTING)] if classes > 2 else []
    return sum(math.prod(statistic_shapes(classes, width)[name]) for name in names)


class Combiner:
    """Call `requests` and `combine` in turn, `EXCHANGES` times. A site's shares add up to 1 at most."""

    def __init__(
        self,
        classes: int,
        width: int,
        mus: Mapping[str, float],
        *,
        heal: bool = True,
        root: Record | None = None,
    ) -> None:
        """`mus` holds what each site spends on these exchanges together. Infinity stands for no noise."""
        self._classes, self._width = classes, width
        # Between two classes, sums cannot tell an error from an outcome that was hard to foresee.
        self._heals = heal and classes > 2
        self._panel, self._corrections = Panel(classes, width, mus, root), Corrections(len(mus), classes)
        self._frame = Frame(torch.zeros(width), torch.zeros(axis_count(width), width), *torch.ones(2))
        self.exchange = torch.tensor(0)
        self.means = torch.zeros(classes, width)
        """Of the classes, in the frame."""
        self.weights, self.velocity = torch.zeros(2, classes, width + 1)
        self.sure = torch.tensor(0.0)
        """A guess is sure if its logit leads the next one's by this many times `_reach`."""

    @property
    def done(self) -> bool:
        return int(self.exchange) >= EXCHANGES

    @property
    def rates(self) -> dict[str, ErrorRate]:
        """Of the sites whose labels the main server could judge."""
        rows = self._corrections.judged.nonzero()[:, 0].tolist()
        return {self._panel.sites[row]: self._corrections.rate(row) for row in rows}

    def requests(self) -> dict[str, Request]:
        """The same until `combine` is called. A site that was excluded for good gets none."""
        if self.done:
            return {}
        request, counting = self._request(), self._step in _COUNTING

        def own(row: int) -> Request:
            if "gradient" not in request.shares:
                return request
            shares = request.shares | (self._corrections.counting(row) if counting else {})
            shares["gradient"] -= shares.get("confusion", 0)
            return Request(request.step, shares, request.tensors | self._corrections.tensors(row))

        return self._panel.ask(own)

    def combine(self, answers: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Verdict]:
        """Take the noised sums of whichever sites answered, and return a verdict on each of them.

        The first two exchanges must be played again if no answer counts. A later one can be lost.
        """
        pool, verdicts = self._panel.judge(self.requests(), answers, self.weights)
        if "directions" in pool:
            direction = pool.mean("directions")
            center = usual_length(pool.mean("lengths")) * direction / direction.norm().clamp_min(1)
            self._frame = replace(self._frame, center=center)
        elif "sums" in pool:
            self._start(pool)
        elif "gradient" in pool:
            for row in pool.rows[self._corrections.corrected[pool.rows]].tolist():
                reason = f"about {self._corrections.rate(row).rate:.0%} of its labels are wrong in a pattern"
                verdicts[self._panel.sites[row]] = Verdict("repaired", reason)
            self._descend(pool)
        elif "tally" in pool:
            self._calibrate(pool)
        elif self._step < 0 or not answers:
            return verdicts
        self.exchange = self.exchange + 1
        return verdicts

    def head(self) -> nn.Linear:
        """From the features, as the sites hold them, to logits. The last exchange calibrates them."""
        head = nn.Linear(self._width, self._classes, device="meta")
        head.load_state_dict(self._frame.linear(self.weights), assign=True)
        return head

    def closing(self) -> dict[str, Request]:
        """What each site needs for `apply`. Nothing is released in answer."""
        head, corrections = self._frame.linear(self.weights), self._corrections
        head["bias"] -= self._panel.prior.log()  # A site's own mix of classes takes the federation's place.
        sites = enumerate(self._panel.sites)
        return {site: Request("findings", {}, head | corrections.tensors(row)) for row, site in sites}

    def state_dict(self) -> dict[str, Tensor]:
        return {name: getattr(part, name).clone().contiguous() for name, part in self._owners().items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for name, part in self._owners().items():
            setattr(part, name, state[name].clone())

    def _owners(self) -> dict[str, object]:
        """The state is the public tensors of these objects."""
        parts = self, self._frame, self._panel, self._corrections
        return {
            n: part for part in parts for n, v in vars(part).items() if isinstance(v, Tensor) and n[0] != "_"
        }

    @property
    def _step(self) -> int:
        return int(self.exchange) - 2

    @property
    def _reach(self) -> Tensor:
        """How far apart the head puts the classes' means."""
        logits = self.means @ self.weights[:, :-1].T
        return (logits - logits.mean(1, keepdim=True)).norm().clamp_min(1e-6)

    def _request(self) -> Request:
        frame = self._frame
        if self._step == -2:
            return Request("center", _CENTER, {"center": frame.center})
        if self._step == -1:
            return Request("means", _MEANS, {"center": frame.center, "probes": probes(self._width)})
        tensors = frame.linear(self.weights) | {"common": self._panel.prior.argmax().float()}
        if self._step == _STEPS:
            return Request("calibration", {"tally": _LAST_TALLY}, tensors)
        tensors |= {"center": frame.center, "axes": frame.axes, "length": frame.length}
        tally = {"tally": _FIRST_TALLY} if self._heals and self._step == 0 else {}
        shares = tally | {"gradient": _STEP - sum(tally.values())}
        return Request("step", shares, tensors | {"sure": self.sure * self._reach})

    def _start(self, pool: Pool) -> None:
        length, counts = usual_length(pool.mean("lengths")), pool.counts
        frame = fit_frame(self._frame.center, length, pool.mean("spread"), pool.noise("spread") / pool.size)
        means = length * pool.total("sums") / counts[:, None]
        self.means = frame.evened(means - counts @ means / counts.sum())
        self._frame, self.weights = first_head(
            frame, self.means, counts, length * pool.noise("sums") / counts
        )

    def _descend(self, pool: Pool) -> None:
        corrections, prior = self._corrections, self._panel.prior
        if "tally" in pool:
            corrections.read_first_tallies(pool, prior, _FIRST_TALLY)
            self.sure = reliability.usual_lead(pool.total("tally")) / self._reach
        # Corrections pose a new problem, for which the steps start large again.
        age = self._step - (_COUNTING[0] + 1) * bool(corrections.corrected.any())
        gradient = self._frame.step(pool.mean("gradient")) * self._classes * _RATE / (1 + _DECAY * age)
        self.velocity = _MOMENTUM * self.velocity + gradient - gradient.mean(0)
        self.weights = self.weights + self.velocity
        if "confusion" in pool and (unmixing := corrections.read_confusions(pool, prior)) is not None:
            self.weights, self.velocity = unmixing @ self.weights, torch.zeros_like(self.velocity)

    def _calibrate(self, pool: Pool) -> None:
        prior = self._panel.prior
        found = reliability.calibrate(pool.total("tally"), pool.noise("tally"), prior, errors=False)
        if self._heals:
            found = self._corrections.read_last_tallies(pool, prior, found)
        self.weights = self.weights * found.scale
        self.weights[prior.argmax(), -1] += found.shift
