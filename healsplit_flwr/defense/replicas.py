"""A round's replicas: replaying a suspect's, and deciding what each one adds to the average."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import nn

from healsplit_flwr.aggregation.guard import Contribution
from healsplit_flwr.aggregation.weights import find_defect, median
from healsplit_flwr.config import TrainingSettings
from healsplit_flwr.defense.screening.submission import Submission
from healsplit_flwr.defense.sites.verdicts import Assessment
from healsplit_flwr.defense.sites.vetting import failing_sites
from healsplit_flwr.split.learner import Replica
from healsplit_flwr.split.loop import replay
from healsplit_flwr.split.refit import RefitSamples
from healsplit_flwr.support.compute import in_parallel
from healsplit_flwr.support.seeds import derive_seed
from healsplit_flwr.types import Record, Weights

_LOUDEST = 2
_MILD = 0.25
_FAILED_VETTING = "it weighs as a median client: its replica does badly on the others' samples"


@dataclass(frozen=True)
class Replicas:
    trained: Mapping[str, Weights]
    new: Callable[[str], Replica]
    """Makes a client's replica as it was when the round began."""
    keep: Callable[[Weights], Weights]
    """Puts finished weights aside, perhaps on disk."""
    settings: TrainingSettings
    refit: Callable[[Weights, Sequence[RefitSamples]], Weights]
    seed: int
    undrawn: Mapping[str, float] = field(default_factory=dict)
    """How many times more samples a client has than the round drew."""

    def contributions(
        self,
        healed: Mapping[str, Record],
        submissions: Mapping[str, Submission],
        cases: Mapping[str, Assessment],
        server_half: nn.Module,
    ) -> dict[str, Contribution]:
        """What goes into the average. `healed` holds the records on which replicas are trained again."""
        parts = self._replayed(healed, cases, dict(server_half.state_dict()))
        others = {name: case for name, case in cases.items() if name not in healed}
        parts |= self._vetted(submissions, others, server_half)
        # Substitutes only restate the trusted samples, so together they weigh no more than those.
        real, healed_share = (
            sum(p.share for p in parts.values() if p.synthetic == kind) for kind in (False, True)
        )
        scale = real / healed_share if 0 < real < healed_share else 1
        return {n: replace(p, share=p.share * scale) if p.synthetic else p for n, p in sorted(parts.items())}

    def refitted(
        self, average: Weights, submissions: Mapping[str, Submission], cases: Mapping[str, Assessment]
    ) -> Weights:
        """Refit on the unflagged samples. Clients weigh among each other as in the average.

        A suspect with few flagged samples stays in, because it may be a class's only holder.
        """
        trusted = {
            n: submission
            for n, submission in submissions.items()
            if cases[n].replica_fault is None and (not cases[n].suspect or _is_mild(cases[n], submission))
        }
        if not trusted:
            return average
        spreads = {
            name: submission.sent.smashed.flatten(1).std(1, correction=0)
            for name, submission in trusted.items()
        }
        # A few loud samples would set BatchNorm's statistics, and here no median protects them.
        usual = median(
            torch.stack(
                [spreads[name][submission.sound].quantile(0.9) for name, submission in trusted.items()]
            )
        )
        size, shares = statistics.median(len(submission.sent) for submission in submissions.values()), []
        # The trusted samples stand in for the suspects', so that the refit keeps its length.
        stretch = len(submissions) / len(trusted)
        for name, submission in trusted.items():
            usable = submission.sound & ~submission.repairs.doubted & (spreads[name] <= _LOUDEST * usual)
            usable[list(cases[name].flagged)] = False
            rows = usable.nonzero()[:, 0]
            weight = stretch * min(len(rows), cases[name].allowance * size)
            shares.append(RefitSamples(submission.record, rows, weight, self.undrawn.get(name, 1)))
        return self.refit(average, shares)

    def _replayed(
        self, healed: Mapping[str, Record], cases: Mapping[str, Assessment], start: Weights
    ) -> dict[str, Contribution]:
        """Train each healed client's replica again. One that breaks is noted in its case."""

        def rebuild(name: str) -> Contribution | None:
            replica, case = self.new(name), cases[name]
            replay(
                replica, healed[name], batch_size=self.settings.batch_size, seed=derive_seed(self.seed, name)
            )
            if defect := find_defect(weights := replica.weights(), start):
                case.replica_fault = f"broken: {defect}"
                return None
            return Contribution(
                self.keep(weights), case.allowance, work=case.allowance, synthetic=case.suspect
            )

        return {name: part for name, part in zip(healed, in_parallel(rebuild, healed), strict=True) if part}

    def _vetted(
        self, submissions: Mapping[str, Submission], cases: Mapping[str, Assessment], server_half: nn.Module
    ) -> dict[str, Contribution]:
        """The trusted clients' replicas. A large site's counts in full only if it passes the vetting."""
        trusted = {name: case.allowance for name, case in cases.items() if not case.suspect}
        parts = {
            name: Contribution(self.trained[name], allowance, work=allowance, reach=max(1, allowance))
            for name, allowance in trusted.items()
        }
        if submissions:
            records = {name: submission.record for name, submission in submissions.items()}
            for name in failing_sites(server_half, trusted, records, self.trained, seed=self.seed):
                parts[name] = Contribution(self.trained[name], 1, work=trusted[name])
                cases[name].remark = _FAILED_VETTING
        return parts


def _is_mild(case: Assessment, submission: Submission) -> bool:
    return case.healed and len(case.flagged) < _MILD * len(submission.sent)
