"""The attacks by name."""

import math

from healsplit_flwr.attacks import labels, optimized, samples, sums, weights
from healsplit_flwr.attacks.adaptive import Adaptive
from healsplit_flwr.attacks.base import Attack
from healsplit_flwr.config import AttackSettings
from healsplit_flwr.errors import HealSplitError, unknown_name
from healsplit_flwr.support.plugins import construct, is_reference, load_reference
from healsplit_flwr.types import Task

ATTACKS: dict[str, type[Attack]] = {
    "lp": labels.LabelShift,
    "lp-targeted": labels.TargetedFlip,
    "lp-constant": labels.ConstantLabel,
    "lp-random": labels.RandomLabel,
    "dp": samples.InputNoise,
    "dp-opt": optimized.OptimizedInputs,
    "backdoor": samples.Backdoor,
    "sp": samples.SmashedNoise,
    "sp-opt": optimized.OptimizedSmashed,
    "sp-shift": samples.SmashedShift,
    "sp-spike": samples.SmashedSpike,
    "adaptive": Adaptive,
    "flood": samples.Flood,
    "wp": weights.WeightNoise,
    "sign-flip": weights.SignFlip,
    "alie": weights.Alie,
    "ipm": weights.Ipm,
    "min-max": weights.MinMax,
    "wp-ascent": weights.Ascent,
    "sums-noise": sums.NoisySums,
    "sums-huge": sums.HugeSums,
    "sums-impossible": sums.ImpossibleSums,
    "sums-collude": sums.ColludingSums,
}


def build_attacks(settings: AttackSettings, task: Task) -> list[Attack]:
    return [_build(name, kind, settings, task) for name, kind in find_attacks(settings).items()]


def find_attacks(settings: AttackSettings) -> dict[str, type[Attack]]:
    """Find each part of a mix such as `dp+sp`. A plug-in's options go under its class's name."""
    names = [name for name in settings.attack.split("+") if name != "none"]
    kinds = {name.rpartition(":")[2].replace("_", "-"): _find(name) for name in names}
    if len(kinds) < len(names):
        raise HealSplitError(
            f"The attack {settings.attack!r} names a part twice. Raise its strength instead."
        )
    for key, options in settings.attack_options.items():
        if not isinstance(options, dict):
            raise HealSplitError(
                f"attack-options needs an attack's name before {key!r}, as in attack-options.dp.strength."
            )
        # Options may stay in a settings file for a built-in attack that this run does not use.
        if key not in kinds and key not in ATTACKS:
            raise unknown_name("attack in attack-options", key, kinds or ATTACKS)
    return kinds


def check_frozen(settings: AttackSettings) -> None:
    """Refuse an attack that would do nothing to a frozen client half."""
    for name, kind in find_attacks(settings).items():
        if kind.update is not Attack.update or kind.collude is not Attack.collude:
            raise HealSplitError(
                f"The attack {name} changes the client half's weights, and a frozen half's are never sent. "
                "Choose another attack, or let the half train."
            )


def check_release(settings: AttackSettings, *, sums: bool) -> None:
    """Refuse an attack on something that the sites do not send."""
    for name, kind in find_attacks(settings).items():
        if kind.sums is not Attack.sums and not sums:
            raise HealSplitError(f"The attack {name} changes noised sums. Set release to sums.")
        if kind.draw is not Attack.draw and sums:
            raise HealSplitError(f"The attack {name} chooses batches, and under sums there are none.")


def _find(name: str) -> type[Attack]:
    if not is_reference(name):
        if name not in ATTACKS:
            raise unknown_name("attack", name, [*ATTACKS, "none"])
        return ATTACKS[name]
    kind = load_reference(name)
    if not (isinstance(kind, type) and issubclass(kind, Attack)):
        raise HealSplitError(f"{name} is not a subclass of healsplit_flwr.attacks.Attack.")
    return kind


def _build(name: str, kind: type[Attack], settings: AttackSettings, task: Task) -> Attack:
    options = dict(settings.attack_options.get(name, {}))
    share = 1.0 if kind is samples.SmashedSpike else settings.poison_ratio
    defaults = {"strength": kind.strength, "share": share, "start": settings.attack_start}
    common = {key: options.pop(key, default) for key, default in defaults.items()}
    attack = construct(kind, options, name=name)
    try:
        for key, least, most in (("strength", 0, math.inf), ("share", 0, 1), ("start", 1, math.inf)):
            if type(value := common[key]) not in (int, float) or not (
                least <= value <= most and value < math.inf
            ):
                raise ValueError(f"{key} must be a number from {least} to {most}, not {value!r}")
        attack.strength = common["strength"] * settings.attack_scale
        attack.share, attack.start = common["share"], common["start"]
        attack.check(task)
    except (TypeError, ValueError) as error:
        raise HealSplitError(f"Bad option for the attack {name}: {error}.") from error
    return attack
