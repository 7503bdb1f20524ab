"""What the report of one run says."""

from functools import partial

import pandas as pd

from healsplit_flwr.config import Settings
from healsplit_flwr.config.attack_names import spelled_out
from healsplit_flwr.config.sources import every_value
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.report import figures
from healsplit_flwr.report.cautions import NO_BETTER_THAN_CHANCE, cautions
from healsplit_flwr.report.page import Report, Section
from healsplit_flwr.runs.breakdown import class_table, confusion_table, site_table
from healsplit_flwr.runs.findings import describe_rate, describe_scores, ranked_sites
from healsplit_flwr.runs.folder import METRICS, SNAPSHOT, VERDICTS, Line, RunFolder
from healsplit_flwr.runs.scores import ratio, summarize

_SCORES = {
    "accuracy": "test accuracy",
    "validation_accuracy": "validation",
    "balanced_accuracy": "balanced",
    "attack_success_rate": "backdoor success",
}


def describe_run(folder: RunFolder) -> Report:
    settings, metrics = folder.settings(), folder.lines(METRICS)
    if not metrics:
        raise HealSplitError(f"{folder.path} has finished no round, so there is nothing to report.")
    lines = [line for line in folder.lines(VERDICTS) if line["round"] <= len(metrics)]
    rounds, verdicts = pd.json_normalize(metrics), pd.DataFrame(lines)
    summary = summarize(metrics, lines, inspects_samples="by_class.samples" in rounds)

    learning = partial(figures.curves, rounds, _SCORES, "share")
    loss = partial(figures.curves, rounds, {"train_loss": "all clients"}, "cross-entropy")
    sections = [
        Section("accuracy", "Learning", "The global model after each scored round.", learning),
        Section("loss", "Training loss", "On what was sent, poison included.", loss),
        Section(
            "verdicts",
            "Verdicts",
            "A repaired client had labels corrected or some samples left out. A healed client's replica "
            "was trained again without its flagged samples. White is not invited.",
            partial(figures.verdict_map, verdicts),
            wide=True,
        ),
        *_score_sections(folder),
        *_defense_sections(rounds, folder.read_json(SNAPSHOT) or {}),
    ]
    if (findings := (folder.summary() or {}).get("findings")) and findings["sites"]:
        table = pd.DataFrame.from_dict(findings["sites"], orient="index").rename_axis("client")
        table = table.loc[ranked_sites(findings["sites"])].reset_index()
        table["wrong labels"] = [describe_rate(findings, name) for name in table["client"]]
        table = table.assign(share=table["share"].map("{:.1%}".format)).rename(columns={"share": "dirty"})
        sections.append(Section("findings", "Findings", describe_scores(findings["scores"]), table=table))
    if len(suspects := _suspects(verdicts)):
        sections.append(Section("suspects", "Clients that were not always kept", "", table=suspects))
    defaults = every_value(Settings(out=settings.out))
    changed = [
        (key, str(value)) for key, value in every_value(settings).items() if value != defaults.get(key)
    ]
    if changed:
        table = pd.DataFrame(changed, columns=["setting", "value"])
        sections.append(Section("settings", "Settings", "Those that differ from the defaults.", table=table))

    attack = "no attack" if settings.attack == "none" else f"attack {spelled_out(settings.attack)}"
    lead = (
        f"{settings.strategy} on {settings.dataset} with {settings.model}: "
        f"{verdicts['client'].nunique()} clients, {attack}, "
        f"{len(metrics)} of {settings.rounds} rounds."
    )
    lead = " ".join(
        [
            *[NO_BETTER_THAN_CHANCE] * bool(summary["no_better_than_chance"]),
            lead,
            *cautions(folder.summary() or summary),
        ]
    )
    if summary["clients"]["attackers"] is None:
        lead += " Which sites or samples are really bad is unknown."
    if settings.defense.observe_only:
        lead += " Observe-only: the verdicts changed nothing."
    return Report(f"Run {folder.path.name}", lead, _facts(summary), sections, {"rounds": rounds})


def _facts(summary: Line) -> dict[str, str]:
    substitutes = summary["substitutes"]
    shares = {
        "Accuracy": summary.get("accuracy"),
        "Balanced": summary.get("balanced_accuracy"),
        "Majority class": summary.get("majority_rate"),
        "Backdoor success": summary.get("attack_success_rate"),
        "Attackers caught": summary["clients"]["attackers_caught"],
        "Honest suspected": summary["clients"]["honest_suspected"],
        "Precision": summary["detection"]["precision"],
        "Recall": summary["detection"]["recall"],
        "Labels corrected": summary["repairs"]["labels_changed"] or None,
        "Samples left out": summary["repairs"]["samples_left_out"] or None,
        "Not judged": summary["detection"]["unjudged"] or None,
        "Substitutes accepted": ratio(substitutes["accepted"], substitutes["generated"]),
    }
    return {name: f"{value:.1%}" for name, value in shares.items() if value is not None}


def _score_sections(folder: RunFolder) -> list[Section]:
    if not (confusion := confusion_table(folder)).to_numpy().any():
        return []
    note = "On the test samples, after the last scored round."
    sections = [Section("confusion", "Confusion matrix", note, partial(figures.confusion, confusion))]
    for name, table in (("class", class_table(folder)), ("site", site_table(folder))):
        if len(table):
            shares = table.drop(columns="test_samples").map(lambda v: "" if pd.isna(v) else f"{v:.1%}")
            shown = shares.assign(**{"test samples": table["test_samples"]}).reset_index()
            sections.append(Section(f"by-{name}", f"Scores by {name}", note, table=shown))
    return sections


def _defense_sections(rounds: pd.DataFrame, snapshot: Line) -> list[Section]:
    sections = []
    if "tas" in snapshot:
        note = "In the last round. Only a suspect's samples are removed."
        sections.append(Section("tas", "Scores", note, partial(figures.tas_distribution, snapshot)))
    if snapshot.get("points"):
        draw = partial(figures.smashed_view, snapshot["points"])
        sections.append(Section("smashed", "Smashed data", "Some samples of the last round.", draw))
    if "by_class.samples" in rounds:
        draw = partial(figures.by_class, rounds, snapshot.get("classes", ()))
        sections.append(Section("classes", "Detection by class", "Over all rounds.", draw))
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
    table = pd.DataFrame({"rounds": lines.size(), "samples flagged": lines["flagged"].sum()})
    table["labels corrected"] = lines["relabeled"].sum()
    if "attacker" in verdicts:
        table["truth"] = lines["attacker"].any().map({True: "attacker", False: "honest"})
    table["latest reason"] = lines["reason"].last()
    return table.sort_values("rounds", ascending=False, kind="stable").reset_index()
