"""Whom a round trusts, and with how much weight."""

from healsplit_flwr.config import DefenseSettings


def allowance(
    size: float, *, judged: float, before: float, suspect: bool, settings: DefenseSettings
) -> float:
    """How many median clients a client counts for. `size` and `judged` count its samples in that unit.

    A large site's weight at most doubles from `before`, and samples that nobody can judge add none.
    """
    earned = max(settings.weight_cap, 2 * before)
    return min(size, 1 if suspect else max(1, min(earned, judged, settings.max_size_ratio)))
