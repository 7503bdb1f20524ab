"""A round's replicas: replaying a suspect's, and deciding what each one adds to the average."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor, nn

from healsplit_flwr.aggregation.guard import Contribution
from healsplit_flwr.aggregation.weights import find_defect, median
from healsplit_flwr.config import TrainingSettings
from healsplit_flwr.defense.screening.submission import Submission
from healsplit_flwr.defense.sites.verdicts import Assessment
from healsplit_flwr.defense.sites.vetting import failing_sites
from healsplit_flwr.split.learner import Replica
from healsplit_flwr.split.loop import replay
from healsplit_flwr.split.refit import RefitSamples
from healsplit_flwr.support.holding import call_at, map_at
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
        parts = self._replayed(healed, cases, server_half)
        others = {name: case for name, case in cases.items() if name not in healed}
        parts |= self._vetted(submissions, others, server_half)
        # Substitutes are made from the trusted samples, so together they may not outweigh those.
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
        held = [submission.sent.smashed for submission in trusted.values()]
        spreads = dict(zip(trusted, map_at(held, _spreads, held), strict=True))
        # A few samples with huge values would ruin BatchNorm's statistics, so the refit leaves them out.
        usual = median(
            torch.stack(
                [spreads[name][submission.sound].quantile(0.9) for name, submission in trusted.items()]
            )
        )
        size, shares = statistics.median(len(submission.sent) for submission in submissions.values()), []
        # The trusted samples are drawn more often, so that suspects do not shorten the refit.
        stretch = len(submissions) / len(trusted)
        for name, submission in trusted.items():
            usable = submission.sound & ~submission.repairs.doubted & (spreads[name] <= _LOUDEST * usual)
            usable[list(cases[name].flagged)] = False
            rows = usable.nonzero()[:, 0]
            weight = stretch * min(len(rows), cases[name].allowance * size)
            shares.append(RefitSamples(submission.record, rows, weight, self.undrawn.get(name, 1)))
        return call_at(average, self.refit, average, shares)

    def _replayed(
        self, healed: Mapping[str, Record], cases: Mapping[str, Assessment], server_half: nn.Module
    ) -> dict[str, Contribution]:
        """Train each healed client's replica again. One that breaks is noted in its case."""
        rebuild = partial(_rebuilt, self.new, self.keep, server_half, self.settings.batch_size, self.seed)
        places, parts = [self.trained.get(name) for name in healed], {}
        for name, found in zip(
            healed, map_at(places, rebuild, healed, healed.values(), threads=True), strict=True
        ):
            case = cases[name]
            if isinstance(found, str):
                case.replica_fault = f"broken: {found}"
            else:
                parts[name] = Contribution(found, case.allowance, work=case.allowance, synthetic=case.suspect)
        return parts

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


def _rebuilt(
    new: Callable[[str], Replica],
    keep: Callable[[Weights], Weights],
    server_half: nn.Module,
    batch_size: int,
    seed: int,
    name: str,
    record: Record,
) -> Weights | str:
    """A replica that is trained on `record`, or its defect."""
    replay(replica := new(name), record, batch_size=batch_size, seed=derive_seed(seed, name))
    return find_defect(weights := replica.weights(), server_half.state_dict()) or keep(weights)


def _spreads(smashed: Tensor) -> Tensor:
    return smashed.flatten(1).std(1, correction=0)


def _is_mild(case: Assessment, submission: Submission) -> bool:
    return case.healed and len(case.flagged) < _MILD * len(submission.sent)
