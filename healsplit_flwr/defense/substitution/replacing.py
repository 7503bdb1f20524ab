"""Building each suspect's healed record: its unflagged samples, and substitutes for the rest."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import nn

from healsplit_flwr.defense.sites.flagging import SiteScores
from healsplit_flwr.defense.substitution.demand import FEWEST_EXAMPLES, Demand
from healsplit_flwr.defense.substitution.examples import Examples
from healsplit_flwr.defense.substitution.networks import CLIENT_SLOTS
from healsplit_flwr.defense.substitution.suppliers import Supplier
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Record

_MOST_EXAMPLES = 2560
_MOST_EXAMPLE_VALUES = 2**25


@dataclass
class Replaced:
    records: dict[str, Record] = field(default_factory=dict)
    substitutes: dict[str, int] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    networks_changed: bool = False


def replace_flagged(
    sites: Mapping[str, SiteScores],
    records: Mapping[str, Record],
    server_half: nn.Module,
    supplier: Supplier,
    demand: Demand,
    *,
    most: int,
    now: int,
    seed: int,
) -> Replaced:
    """A suspect's new record holds at most `most` samples."""
    replaced, classes = Replaced(), len(next(iter(sites.values())).vouched)
    examples = _gather_examples(sites, records, seed)
    teachable = examples.labels[examples.poisoned == 0].bincount(minlength=classes) >= FEWEST_EXAMPLES
    if not teachable.any():
        return replaced
    trusted = [records[name].labels for name, found in sites.items() if not found.suspect]
    need = demand(torch.cat(trusted).bincount(minlength=classes), server_half, examples.clean()) * teachable
    supply = supplier.prepare(examples, server_half, now=now, seed=seed)
    generated = 0
    for name, site in sites.items():
        if not site.suspect:
            continue
        rows, flagged = site.rows[:most], site.flagged[:most]  # They are in random order.
        parts = [records[name].take(rows[~flagged])]
        if flagged.any():
            rng = generator(seed, "substitutes", name)
            labels = torch.multinomial(need, int(flagged.sum()), replacement=True, generator=rng)
            substitutes, tried = supply.draw(records[name].take(rows[flagged]), labels, rng)
            generated, replaced.substitutes[name] = generated + tried, len(substitutes)
            parts.append(substitutes)
        if len(record := Record.joined(parts)):
            replaced.records[name] = record
    accepted = sum(replaced.substitutes.values())
    replaced.metrics = {"substitutes.generated": generated, "substitutes.accepted": accepted} | supply.metrics
    replaced.networks_changed = supply.trained
    return replaced


def _gather_examples(sites: Mapping[str, SiteScores], records: Mapping[str, Record], seed: int) -> Examples:
    """Draw evenly from the clients: clean samples from the trusted ones, and flagged ones from suspects."""
    width = next(iter(records.values())).smashed[0].numel()
    quota = max(1, min(_MOST_EXAMPLES, _MOST_EXAMPLE_VALUES // width) // len(records))
    parts = []
    for number, (name, site) in enumerate(sites.items()):
        vouched = site.vouched[records[name].labels[site.rows]]
        # A trusted client's low scorers stay in: they are its hard samples, which teach the most.
        chosen = (site.flagged if site.suspect else vouched).nonzero()[:quota, 0]
        taken = records[name].take(site.rows[chosen])
        poisoned, client = (torch.full_like(taken.labels, v) for v in (site.suspect, number % CLIENT_SLOTS))
        parts.append(Examples(taken.smashed, taken.labels, poisoned, client, site.tas[chosen]))
    examples = Examples.joined(parts)
    return examples.take(torch.randperm(len(examples), generator=generator(seed, "lessons")))
