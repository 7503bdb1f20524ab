"""Doing once, in small, all that a run will do with its model."""

from collections.abc import Collection

from healsplit_flwr.coordinator.model import InitialModel
from healsplit_flwr.coordinator.plan import Plan
from healsplit_flwr.preflight.dry_run.halves import try_halves
from healsplit_flwr.preflight.dry_run.round import try_round
from healsplit_flwr.support.plugins import is_reference
from healsplit_flwr.support.seeds import seeded

_MOST_SIZES = 16


def dry_run(start: InitialModel, holdings: Collection[int] = ()) -> None:
    """Raise what a run would die of. `holdings` are the clients' numbers of samples, where they are known."""
    if (settings := start.settings).sends_sums:  # No half is trained.
        return
    heals, full = settings.strategy.startswith("healsplit"), settings.batch_size
    drawn = {min(size, settings.samples_per_round or size) for size in holdings}
    sizes = {min(size, full) for size in drawn} | {size % full for size in drawn} if drawn else {full}
    if heals:  # It leaves samples out of a batch, so any size can occur.
        sizes |= {1, 2, min(3, full), min(full - 1, max(sizes))}
    ordered = sorted(sizes - {0})
    with seeded("dry run"):
        try_halves(start, sorted({*ordered[: _MOST_SIZES - 1], ordered[-1]}))
    if heals:
        try_round(start)


def dry_run_if_needed(plan: Plan) -> None:
    """Before a run, only a model is tried that this package's own tests cannot cover."""
    settings = plan.settings
    if is_reference(settings.model) or (plan.task.backbone and (settings.cut or settings.unfreeze)):
        holdings = [len(rows) for rows in plan.population.holdings.values()] if plan.population else []
        dry_run(InitialModel(settings, plan.task, plan.halves, plan.source), holdings)
