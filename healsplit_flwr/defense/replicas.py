"""A round's replicas: replaying a suspect's, and deciding what each one adds to the average."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import nn

from healsplit_flwr.aggregation.guard import MIN_CLIENTS, Contribution
from healsplit_flwr.aggregation.layout import find_defect
from healsplit_flwr.defense.verdicts import Case
from healsplit_flwr.defense.vetting import failing_sites
from healsplit_flwr.split.learner import Replica
from healsplit_flwr.split.loop import replay
from healsplit_flwr.support.compute import in_parallel
from healsplit_flwr.support.seeds import derive_seed
from healsplit_flwr.types import Readable, Record, Weights


@dataclass(frozen=True)
class Replicas:
    trained: Mapping[str, Readable]
    new: Callable[[str], Replica]
    """Makes a client's replica as it was when the round began."""
    keep: Callable[[Weights], Readable]
    """Puts finished weights aside, perhaps on disk."""
    batch_size: int
    seed: int

    def replayed(
        self, healed: Mapping[str, Record], cases: Mapping[str, Case], start: Weights
    ) -> dict[str, Contribution]:
        """Train each healed client's replica again. One that breaks is noted in its case."""

        def rebuild(name: str) -> Contribution | None:
            replica, case = self.new(name), cases[name]
            replay(replica, healed[name], batch_size=self.batch_size, seed=derive_seed(self.seed, name))
            if defect := find_defect(weights := replica.weights(), start):
                case.replica_fault = f"broken: {defect}"
                return None
            return Contribution(self.keep(weights), case.allowance, work=case.allowance, synthetic=True)

        return {name: part for name, part in zip(healed, in_parallel(rebuild, healed), strict=True) if part}

    def vetted(
        self, records: Mapping[str, Record], cases: Mapping[str, Case], server_half: nn.Module
    ) -> dict[str, Contribution]:
        """The trusted clients' replicas. A large site's counts in full only if it passes the vetting."""
        trusted = {name: case.allowance for name, case in cases.items() if not case.suspect}
        parts = {
            name: Contribution(self.trained[name], allowance, work=allowance, reach=max(1, allowance))
            for name, allowance in trusted.items()
        }
        if len(cases) >= MIN_CLIENTS:
            for name in failing_sites(server_half, trusted, records, self.trained, seed=self.seed):
                parts[name] = Contribution(self.trained[name], 1, work=trusted[name])
                cases[
                    name
                ].remark = "it weighs as a median client: its replica does badly on the others' samples"
        return parts
