"""The steps that judge a round, in the order in which `pipeline.py` runs them."""

import statistics

import torch

from healsplit_flwr.defense.graph.scoring import score_round
from healsplit_flwr.defense.plugins import ask_detector
from healsplit_flwr.defense.round import Round
from healsplit_flwr.defense.screening.submission import part_of, screen_round
from healsplit_flwr.defense.sites import trust
from healsplit_flwr.defense.sites.camps import FEW_CLASSES, find_camps
from healsplit_flwr.defense.sites.flagging import Detection, find, outsized
from healsplit_flwr.defense.sites.judge import judge
from healsplit_flwr.defense.sites.verdicts import Assessment


def screen(this: Round) -> None:
    """Set corrupt samples aside. A site with far more of them than its peers is no witness."""
    healing, history = this.healing, this.history
    healing.submissions, history.screen = screen_round(
        healing.submissions, probe_size=this.settings.probe_size, seed=this.seed
    )
    history.screened -= healing.submissions.keys()
    history.screened |= {name for name, own in healing.submissions.items() if own.corrupt.any()}
    this.trust = trust.among_peers(healing.submissions, this.settings)


def consult_root(this: Round) -> None:
    """Let the trusted samples choose the witnesses.

    Each view is the root under another client half. The first one under which any site agrees is used.
    """
    tried = []
    for view in this.root_views:
        arguments = this.healing.submissions, view, this.server_half, this.classes
        tried.append(trust.from_root(this.trust, *arguments, seed=this.seed))
        if tried[-1].witnesses:
            break
    this.trust = next((found for found in tried if found.witnesses), tried[0] if tried else this.trust)


def score(this: Round) -> None:
    """Score a probe of each site's samples on the graph of the witnesses' samples (Eq. 2-5)."""
    submissions, settings, seed = this.healing.submissions, this.settings, this.seed
    panel = trust.draw_panel(this.trust, submissions, this.history.trust, settings, seed=seed)
    sound = {name: own.sound_rows for name, own in submissions.items()}
    this.scores = score_round(this.records, sound, panel, this.server_half, this.classes, settings, seed=seed)


def look_for_camps(this: Round) -> None:
    if this.trust.root is None:
        features = {name: this.scores.probes[name].features for name in this.trust.witnesses}
        labels = {n: this.healing.submissions[n].sent.labels[p.rows] for n, p in this.scores.probes.items()}
        this.healing.camps = find_camps(features, labels, this.classes, this.history.clashes, seed=this.seed)


def name_suspects(this: Round, *, allow_apart: bool = True) -> None:
    """With `allow_apart`, a site is not suspected merely because its samples lie far from the others'."""
    healing, history, records, probes = this.healing, this.history, this.records, this.scores.probes
    if this.detector:
        this.suspects = ask_detector(this.detector, records, this.server_half, seed=this.seed)
    elif not healing.deadlocked:
        peers = trust.standard_setters(this.trust, healing.submissions)
        vectors = next(iter(records.values())).smashed.ndim == 2
        this.suspects = judge(
            probes,
            this.classes,
            history.excess,
            this.settings,
            peers=peers,
            vectors=vectors,
            allow_apart=allow_apart,
        )
        if this.classes < FEW_CLASSES:
            this.suspects |= trust.dissenters(
                healing.camps, probes, healing.submissions, history.trust, this.classes
            )
    for name, found in [*this.trust.suspects.items(), *outsized(records, this.settings.extreme_norm).items()]:
        this.suspects[name] = found.besides(this.suspects.get(name))
    history.labels.distrusted -= records.keys()
    history.labels.distrusted |= records.keys() - (set(this.trust.witnesses) - this.suspects.keys())


def learn_label_errors(this: Round) -> None:
    """Fit the error model: to all of a site's samples where they are at hand, or else to its probe."""
    memory, submissions, rounds = this.history.labels, this.healing.submissions, this.history.rounds
    context = this.trust.root, this.server_half, this.classes
    if this.healing.deadlocked:
        memory.forget(submissions)
    elif this.deposits:
        deposits = {name: this.deposits[name] for name in submissions}
        memory.learn_from_deposits(deposits, *context, rounds=rounds, seed=this.run_seed)
    else:
        probes = {name: part_of(submissions[name].sent, own.rows) for name, own in this.scores.probes.items()}
        memory.learn_from_probes(probes, *context, rounds=rounds, seed=this.seed)


def assess(this: Round) -> None:
    """Flag the suspects' samples, and decide how much each site counts."""
    healing, history, scores, unjudged = this.healing, this.history, this.scores, 0
    sizes = [len(own.sent) for own in healing.submissions.values()]
    usual, healing.detection = statistics.median(sizes), Detection({}, scores.threshold)
    for name, own in healing.submissions.items():
        site = find(name, own.record, own.shuffled, own.sound, this.suspects.get(name), scores, this.classes)
        size, judged = len(own.sent), int(site.vouched[own.repairs.labels].sum())
        case = healing.cases[name] = Assessment(suspect=site.suspect)
        case.allowance = trust.allowance(
            size / usual,
            judged=judged / usual,
            before=history.trust.get(name, 0),
            suspect=case.suspect,
            settings=this.settings,
        )
        healing.detection.sites[name], history.trust[name] = site, 0 if case.suspect else case.allowance
        unjudged += size - judged
        if site.suspicion:
            case.remark = site.suspicion.reason
            case.note(own, torch.zeros(size, dtype=torch.bool).index_put((site.rows,), site.flagged))
        elif own.tainted and (usable := own.sound & ~own.repairs.doubted).any():
            case.healed, healing.records[name] = True, part_of(own.record, usable)
            case.note(own, ~usable)
        else:
            case.note(own)
    healing.metrics |= {"threshold": scores.threshold, "unjudged": unjudged / sum(sizes)}
