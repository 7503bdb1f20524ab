"""From a round's records and replicas to the next server half."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from torch import nn

from healsplit_flwr.aggregation.guard import Contribution, guarded_average
from healsplit_flwr.aggregation.layout import Layout, find_defect
from healsplit_flwr.compute import in_parallel
from healsplit_flwr.defense import Defense, Healing
from healsplit_flwr.seeds import derive_seed
from healsplit_flwr.training.learner import Replica
from healsplit_flwr.training.loop import replay
from healsplit_flwr.training.variance import gradient_variance
from healsplit_flwr.training.vetting import failing_sites
from healsplit_flwr.types import Readable, Record, Weights


def heal_replicas(
    defense: Defense,
    server_half: nn.Module,
    records: Mapping[str, Record],
    replicas: Mapping[str, Readable],
    *,
    new_replica: Callable[[str], Replica],
    keep: Callable[[Weights], Readable],
    batch_size: int,
    substitute: bool,
    seed: int,
) -> tuple[Weights, Healing]:
    """Rebuild each suspect's replica on its healed record, then take the guarded average of all."""
    healing = defense.heal(records, server_half, substitute=substitute)
    started, start = time.perf_counter(), dict(server_half.state_dict())

    def rebuild(name: str) -> Readable | str:
        replica = new_replica(name)
        replay(replica, healing.records[name], batch_size=batch_size, seed=derive_seed(seed, name))
        return find_defect(weights := replica.weights(), start) or keep(weights)

    rebuilt = dict(zip(healing.records, in_parallel(rebuild, healing.records), strict=True))
    contributions, rejected = {}, dict[str, str]()
    trusted = {name: healing.allowances[name] for name, v in healing.verdicts.items() if v.outcome == "kept"}
    failing = failing_sites(server_half, trusted, records, replicas, seed=seed) if healing.detection else []
    for name, verdict in healing.verdicts.items():
        allowance = healing.allowances[name]
        if name in failing:
            contributions[name] = Contribution(replicas[name], 1, work=allowance)
            reason = "it weighs as a median client: its replica does badly on the others' samples"
            healing.verdicts[name] = replace(verdict, reason=reason)
        elif name in trusted:
            contributions[name] = Contribution(
                replicas[name], allowance, work=allowance, reach=max(1, allowance)
            )
        elif isinstance(result := rebuilt.get(name), str):
            rejected[name] = f"broken: {result}"
        elif result is not None:
            contributions[name] = Contribution(result, allowance, work=allowance, synthetic=True)
    healing.metrics["seconds.replay"] = time.perf_counter() - started

    layout, factor = Layout.of(server_half), defense.settings.reject_factor
    weights, outliers = guarded_average(start, contributions, layout, reject_factor=factor)
    if defense.settings.measure_variance and contributions:
        healed = {name: healing.records.get(name, records[name]) for name in contributions}
        healing.metrics["variance.before"] = gradient_variance(server_half, records, seed=seed)
        healing.metrics["variance.after"] = gradient_variance(server_half, healed, seed=seed)
    for name, why in (rejected | outliers).items():
        verdict = healing.verdicts[name]
        reason = "; ".join(filter(None, [verdict.reason, f"its replica is {why}"]))
        healing.verdicts[name] = replace(verdict, outcome="excluded", reason=reason)
    used = [
        count for name, count in healing.substitutes.items() if healing.verdicts[name].outcome == "healed"
    ]
    healing.metrics["substitutes.trained_on"] = sum(used)
    return weights, healing
