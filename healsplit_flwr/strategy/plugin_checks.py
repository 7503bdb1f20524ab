"""Loading a user's Flower strategy, and refusing one that could not train."""

from collections.abc import Mapping
from typing import Any

from flwr.server.strategy import Strategy as LegacyStrategy
from flwr.serverapp.strategy import Bulyan, MultiKrum, Strategy

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.strategy.privacy import broken_promise
from healsplit_flwr.support.plugins import construct, load_reference

_PORTING = (
    "uses Flower's legacy interface, flwr.server.strategy. To port it, subclass its namesake in "
    "flwr.serverapp.strategy and move aggregate_fit(server_round, results, failures) to "
    "aggregate_train(server_round, replies). A reply holds its weights in content['arrays'] and its sample "
    "count in content['metrics']['num-examples']; return an ArrayRecord and a MetricRecord."
)


def build_plugin(reference: str, options: Mapping[str, Any], *, clients: int, joint: bool = True) -> Strategy:
    factory = load_reference(reference)
    if isinstance(factory, type) and issubclass(factory, LegacyStrategy):
        raise HealSplitError(f"{reference} {_PORTING}")
    other_class = isinstance(factory, type) and not issubclass(factory, Strategy)
    strategy = (
        construct(factory, options, name=reference) if callable(factory) and not other_class else factory
    )
    if not isinstance(strategy, Strategy):
        raise HealSplitError(f"{reference} is not a flwr.serverapp.strategy.Strategy.")
    for layer in layers(strategy):
        if problem := unmet_precondition(layer, clients):
            raise HealSplitError(
                f"{reference} cannot train: {problem}. Change strategy-options or add clients."
            )
    for layer in layers(strategy):
        if problem := broken_promise(layer, sampled=_sampled(layers(layer)[-1], clients), joint=joint):
            raise HealSplitError(f"{reference} would give no differential privacy: {problem}.")
    return strategy


def layers(strategy: Strategy) -> list[Strategy]:
    """It and the strategies that it wraps, from the outside in."""
    found = [strategy]
    for layer in found:
        found += [
            value for value in vars(layer).values() if isinstance(value, Strategy) and value not in found
        ]
    return found


def waits_for(strategy: Strategy) -> int:
    """Flower's sampling would wait forever with fewer nodes than this."""
    return max(
        getattr(s, key, 0) for s in layers(strategy) for key in ("min_train_nodes", "min_available_nodes")
    )


def unmet_precondition(strategy: Strategy, clients: int) -> str | None:
    """Flower's own strategies meet most of these with a warning, or not at all."""
    if clients < waits_for(strategy):
        return f"its min-*-nodes options ask for {waits_for(strategy)} clients, and a round has {clients}"
    if getattr(strategy, "fraction_train", 1) <= 0:
        return "fraction-train is 0"
    sampled = _sampled(strategy, clients)
    if isinstance(strategy, Bulyan | MultiKrum):
        factor = 4 if isinstance(strategy, Bulyan) else 2
        if sampled < (needed := factor * strategy.num_malicious_nodes + 3):
            return (
                f"it needs {factor} x num-malicious-nodes + 3 = {needed} clients, and a round has {sampled}"
            )
    return None


def _sampled(strategy: Strategy, clients: int) -> int:
    return max(int(clients * getattr(strategy, "fraction_train", 1)), getattr(strategy, "min_train_nodes", 0))
