"""What the report of one run says."""

from functools import partial

import pandas as pd

from healsplit_flwr.config import Settings
from healsplit_flwr.config.attack_names import spelled_out
from healsplit_flwr.config.sources import every_value
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.report import figures
from healsplit_flwr.report.cautions import NO_BETTER_THAN_CHANCE, answer_cautions, cautions, describe_privacy
from healsplit_flwr.report.page import Chapter, Fact, Report, Section
from healsplit_flwr.report.scoring import score_facts, score_sections
from healsplit_flwr.runs.breakdown import confusion_table
from healsplit_flwr.runs.findings import describe_rate, describe_scores, ranked_sites
from healsplit_flwr.runs.folder import METRICS, SNAPSHOT, VERDICTS, Line, RunFolder
from healsplit_flwr.runs.scores import ratio, summarize

_SCORES = {
    "accuracy": "test accuracy",
    "validation_accuracy": "validation",
    "balanced_accuracy": "balanced",
    "attack_success_rate": "backdoor success",
    "auc": "AUC",
}
_LOSSES = {
    "train_loss": "training",
    "log_loss": "test",
    "validation_log_loss": "validation",
    "validation_tolerant_loss": "tolerant",
}


def describe_run(folder: RunFolder) -> Report:
    settings, metrics = folder.settings(), folder.lines(METRICS)
    if not metrics:
        raise HealSplitError(f"{folder.path} has finished no round, so there is nothing to report.")
    lines = [line for line in folder.lines(VERDICTS) if line["round"] <= len(metrics)]
    rounds, verdicts = pd.json_normalize(metrics), pd.DataFrame(lines)
    summary = folder.summary() or summarize(metrics, lines, inspects_samples="by_class.samples" in rounds)
    latest = next((line for line in reversed(metrics) if "accuracy" in line), {})

    attack = "no attack" if settings.attack == "none" else f"attack {spelled_out(settings.attack)}"
    lead = (
        f"{settings.strategy} on {settings.dataset} with {settings.model}: "
        f"{verdicts['client'].nunique()} clients, {attack}, "
        f"{len(metrics)} of {settings.rounds} rounds."
    )
    if privacy := describe_privacy(summary):
        lead += f" {privacy}"
    if settings.defense.observe_only:
        lead += " Observe-only: the verdicts changed nothing."
    warnings = [NO_BETTER_THAN_CHANCE] * bool(summary["no_better_than_chance"])
    chapters = [
        _model_chapter(folder, latest),
        _sites_chapter(summary, verdicts),
        _research_chapter(folder, summary, rounds),
    ]
    warnings += [*answer_cautions(folder, "RUN"), *cautions(summary)]
    return Report(f"Run {folder.path.name}", lead, chapters, {"rounds": rounds}, warnings)


def _model_chapter(folder: RunFolder, latest: Line) -> Chapter:
    tested = int(confusion_table(folder).to_numpy().sum())
    note = f"After round {latest.get('round')}, on {f'{tested:,}' if tested else 'the'} test samples."
    if positive := latest.get("positive_class"):
        note += f" The class to find is {positive!r}."
    note += " A range is a 95% interval." * bool(latest.get("intervals"))
    facts = score_facts(latest) + _shares({"Backdoor success": latest.get("attack_success_rate")})
    return Chapter("How good the model is", note, facts, score_sections(folder, latest))


def _sites_chapter(summary: Line, verdicts: pd.DataFrame) -> Chapter:
    sections = []
    if (findings := summary.get("findings")) and findings["sites"]:
        table = pd.DataFrame.from_dict(findings["sites"], orient="index").rename_axis("client")
        table = table.loc[ranked_sites(findings["sites"])].reset_index()
        table["wrong labels"] = [describe_rate(findings, name) for name in table["client"]]
        table = table.assign(share=table["share"].map("{:.1%}".format)).rename(columns={"share": "dirty"})
        note = f"Each sample counts once, as judged at the run's end. {describe_scores(findings['scores'])}"
        sections.append(Section("findings", "Findings", note, table=table))
    if len(suspects := _suspects(verdicts)):
        note = "A sample that is flagged or corrected in ten rounds counts ten times."
        sections.append(Section("suspects", "Clients that were not always kept", note, table=suspects))
    note = (
        "A repaired client had labels corrected or some samples left out. A healed client's replica "
        "was trained again without its flagged samples. White is not invited."
    )
    sections.append(
        Section("verdicts", "Verdicts", note, partial(figures.verdict_map, verdicts), span="whole")
    )
    repairs = {
        "Labels corrected": summary["repairs"]["labels_changed"] or None,
        "Samples left out": summary["repairs"]["samples_left_out"] or None,
        "Not judged": summary["detection"]["unjudged"] or None,
    }
    if privacy := summary.get("privacy"):
        rows = [
            (name, f"{own['epsilon']:.2f}", f"{own['allowed']:g}", f"{own['delta']:g}", f"{own['size']:,}")
            for name, own in privacy["sites"].items()
        ]
        table = pd.DataFrame(rows, columns=["client", "epsilon spent", "allowed", "delta", "size"])
        sections.append(
            Section("privacy", "Privacy", "A size counts patients or samples, with noise.", table=table)
        )
    note = "Which sites or samples are really bad is unknown." * (summary["clients"]["attackers"] is None)
    return Chapter(
        "The sites and their data", note, _shares(repairs, "of an average round's samples"), sections
    )


def _research_chapter(folder: RunFolder, summary: Line, rounds: pd.DataFrame) -> Chapter:
    clients, detection, substitutes = summary["clients"], summary["detection"], summary["substitutes"]
    judged = {
        "Attackers caught": clients["attackers_caught"],
        "Honest suspected": clients["honest_suspected"],
    }
    summed = {
        "Precision of flags": detection["precision"],
        "Recall of poison": detection["recall"],
        "Substitutes accepted": ratio(substitutes["accepted"], substitutes["generated"]),
    }
    learning = partial(figures.curves, rounds, _SCORES, "share")
    loss = partial(figures.curves, rounds, _LOSSES, "log loss")
    note = "The training loss is on what was sent, poison included."
    if "validation_tolerant_loss" in rounds:
        note += " The tolerant loss allows for wrong validation labels."
    sections = [
        Section("accuracy", "Learning", "The global model after each scored round.", learning),
        Section("loss", "Loss", note, loss),
        *_defense_sections(rounds, folder.read_json(SNAPSHOT) or {}),
    ]
    settings = folder.settings()
    defaults = every_value(Settings(out=settings.out))
    if changed := [(key, str(v)) for key, v in every_value(settings).items() if v != defaults.get(key)]:
        table = pd.DataFrame(changed, columns=["setting", "value"])
        sections.append(Section("settings", "Settings", "Those that differ from the defaults.", table=table))
    facts = _shares(judged, "of their rounds") + _shares(summed, "summed over rounds")
    return Chapter("For researchers", "How training and the defense went.", facts, sections)


def _shares(shares: dict[str, float | None], note: str = "") -> list[Fact]:
    return [Fact(name, f"{value:.1%}", note) for name, value in shares.items() if value is not None]


def _defense_sections(rounds: pd.DataFrame, snapshot: Line) -> list[Section]:
    sections = []
    if "tas" in snapshot:
        note = "In the last round. Only a suspect's samples are removed."
        sections.append(Section("tas", "Anomaly scores", note, partial(figures.tas_distribution, snapshot)))
    if snapshot.get("points"):
        draw = partial(figures.smashed_view, snapshot["points"])
        sections.append(Section("smashed", "Smashed data", "Some samples of the last round.", draw))
    if any(map(any, rounds.filter(regex=r"by_class\.(flagged|poisoned)$").dropna().to_numpy().flat)):
        draw = partial(figures.by_class, rounds, snapshot.get("classes", ()))
        sections.append(Section("classes", "Detection by class", "Summed over rounds.", draw))
    if "teachers.vanilla" in rounds:
        teachers = {"teachers.vanilla": "vanilla teacher", "teachers.debiasing": "AD teacher"}
        draw = partial(figures.curves, rounds, teachers, "weight")
        sections.append(
            Section("teachers", "The teachers' weights", "They move when the student trains.", draw)
        )
    if "variance.before" in rounds:
        lines = {"variance.before": "as sent", "variance.after": "healed"}
        draw = partial(figures.curves, rounds, lines, "variance")
        note = "How far the clients' gradients on the server half lie apart."
        sections.append(Section("variance", "Inter-server gradient variance", note, draw))
    return sections


def _suspects(verdicts: pd.DataFrame) -> pd.DataFrame:
    lines = verdicts[verdicts["outcome"] != "kept"].groupby("client")
    table = pd.DataFrame({"rounds": lines.size(), "flagged, summed over rounds": lines["flagged"].sum()})
    table["corrected, summed over rounds"] = lines["relabeled"].sum()
    if "attacker" in verdicts:
        table["truth"] = lines["attacker"].any().map({True: "attacker", False: "honest"})
    table["latest reason"] = lines["reason"].last()
    return table.sort_values("rounds", ascending=False, kind="stable").reset_index()
