"""The strategies by name."""

from collections.abc import Callable, Collection
from functools import partial

from healsplit_flwr.aggregation.rules import RULES, build_rule
from healsplit_flwr.config import Settings
from healsplit_flwr.defense.plugins import build_plugins
from healsplit_flwr.errors import HealSplitError, unknown_name
from healsplit_flwr.models.hub.files import is_pretrained
from healsplit_flwr.models.hub.halves import FEATURES
from healsplit_flwr.strategy.averaging import Averaging, PooledLinear, Refitting
from healsplit_flwr.strategy.base import SplitStrategy
from healsplit_flwr.strategy.federation import Federation
from healsplit_flwr.strategy.healsplit import HealSplit
from healsplit_flwr.strategy.plugin import PluginStrategy
from healsplit_flwr.strategy.plugin_checks import build_plugin
from healsplit_flwr.strategy.rules import RuleStrategy
from healsplit_flwr.strategy.sums import SumsStrategy, require_summable
from healsplit_flwr.support.plugins import is_reference

STRATEGIES = {
    "healsplit": "Corrects labels, leaves out corrupt samples, and substitutes what it cannot repair",
    "healsplit-drop": "Control: HealSplit, but suspects are dropped",
    "healsplit-resample": "Control: HealSplit, but substitutes are trusted clients' samples, with no GAN",
    "fedavg-refit": "Control: FedAvg with HealSplit's refit, and no defense",
    "linear": "Control: a tuned linear head on the pooled labels as given; needs a frozen encoder",
    "oracle": "Control: FedAvg over the honest clients alone; simulation only",
    **{name: rule.summary for name, rule in RULES.items()},
}


def choose_strategy(
    settings: Settings, *, clients: int, attackers: Callable[[int], Collection[str]] | None
) -> Callable[[Federation], SplitStrategy]:
    """Check the strategy's name, options and preconditions. Only `oracle` is handed `attackers`."""
    name, options, participants = settings.strategy, settings.strategy_options, settings.participants(clients)
    if not is_reference(name) and name not in STRATEGIES:
        raise unknown_name("strategy", name, STRATEGIES)
    if settings.defense.observe_only and not name.startswith("healsplit"):
        raise HealSplitError(
            f"defense.observe-only reports what HealSplit would do, so it cannot go with {name}."
        )
    if settings.uses_root and not (settings.root_samples or settings.root_dir):
        raise HealSplitError(
            f"{name} needs samples of the server's own. Set root-samples above 0, or root-dir."
        )
    if settings.sends_sums:
        require_summable(settings)
        return SumsStrategy
    if is_reference(name):
        build = partial(
            build_plugin, name, options, clients=participants, joint=settings.aggregation == "joint"
        )
        build()
        return partial(PluginStrategy, build=build)
    if name in RULES:
        assumed = settings.attackers_among(participants)
        rule = build_rule(name, options, clients=participants, attackers=assumed)
        return Averaging if name == "fedavg" else partial(RuleStrategy, rule=rule)
    if options:
        raise HealSplitError(
            f"{name} takes no strategy-options ({', '.join(options)}). See the defense.* settings."
        )
    if name == "fedavg-refit":
        return Refitting
    if name == "linear":
        whole = is_pretrained(settings.model) and settings.cut in ("", FEATURES) and not settings.unfreeze
        if not whole or settings.head != "linear":
            raise HealSplitError("linear needs a pretrained model, whole and frozen, and head = 'linear'.")
        return PooledLinear
    if name != "oracle":
        if name != "healsplit" and settings.defense.healer != "generative":
            raise HealSplitError(f"{name} decides what becomes of suspects, so it takes no defense.healer.")
        build_plugins(settings.defense)
        return partial(HealSplit, substitute=name != "healsplit-drop")
    if attackers is None:
        raise HealSplitError("oracle is told who the attackers are, so it runs in a simulation only.")
    return partial(Averaging, attackers=attackers)
