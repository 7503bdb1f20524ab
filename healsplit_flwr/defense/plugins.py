"""A user's own detector or healer. docs/extending.md is the manual."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.defense.sites.judge import Suspicion
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.holding import fetched
from healsplit_flwr.support.plugins import construct, is_reference, load_reference
from healsplit_flwr.support.seeds import seeded
from healsplit_flwr.support.state import pack, restore_attributes
from healsplit_flwr.types import Record


class _Stateful:
    def state_dict(self) -> dict[str, Any]:
        """What a resumed run needs. By default, every attribute: tensors, plain values and containers."""
        return dict(vars(self))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        restore_attributes(self, state)


class Detector(_Stateful):
    """Decides who is a suspect, in place of the comparison of TAS between clients."""

    def detect(self, records: Mapping[str, Record], server_half: nn.Module) -> Mapping[str, Tensor]:
        """Return the suspects, each with one bool for each row of its record: whether to take it out."""
        raise NotImplementedError


class Healer(_Stateful):
    """Decides what is trained on in place of a suspect's flagged samples."""

    def heal(self, flagged: Record, trusted: Record, server_half: nn.Module) -> Record:
        """Return at most as many samples as are `flagged`. `trusted` is a draw from the other clients."""
        raise NotImplementedError


P = TypeVar("P", Detector, Healer)


def build_plugins(settings: DefenseSettings) -> tuple[Detector | None, Healer | None]:
    """Each is None where the settings name a built-in one."""
    detector, healer = settings.detector, settings.healer
    return (
        _build(detector, settings.detector_options, Detector) if is_reference(detector) else None,
        _build(healer, settings.healer_options, Healer) if is_reference(healer) else None,
    )


def _build(reference: str, options: Mapping[str, Any], base: type[P]) -> P:
    kind = load_reference(reference)
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise HealSplitError(f"{reference} is not a subclass of healsplit_flwr.defense.{base.__name__}.")
    plugin = construct(kind, options, name=reference)
    with running(plugin, seed=0):
        pass
    return plugin


@contextmanager
def running(plugin: Detector | Healer, *, seed: int) -> Iterator[None]:
    """Seed torch for a plug-in, name it in its errors, and make sure that it can still be stored."""
    name = type(plugin).__name__
    try:
        with seeded(seed, "plug-in"), torch.enable_grad():
            yield
        state = plugin.state_dict()
    except Exception as error:
        raise HealSplitError(f"{name} failed: {type(error).__name__}: {error}") from error
    try:
        pack(state)
    except TypeError as error:
        raise HealSplitError(
            f"The state of {name} does not fit a checkpoint: {error}. Give it state_dict and load_state_dict."
        ) from error


def ask_detector(
    detector: Detector, records: Mapping[str, Record], server_half: nn.Module, *, seed: int
) -> dict[str, Suspicion]:
    kind = type(detector).__name__
    whole = {name: Record(fetched(record.smashed), record.labels) for name, record in records.items()}
    with running(detector, seed=seed):
        answer = dict(detector.detect(whole, copy.deepcopy(server_half)))
    suspects = {}
    for name, rows in answer.items():
        if (
            name not in records
            or not isinstance(rows, Tensor)
            or (rows.dtype, rows.shape) != (torch.bool, (len(records[name]),))
        ):
            raise HealSplitError(
                f"{kind}.detect must map clients of this round to one bool for each of their samples. "
                f"It does not for {name!r}."
            )
        suspects[name] = Suspicion(
            f"{kind} flagged {int(rows.sum())} of its samples", searched=False, rows=rows.cpu()
        )
    return suspects
