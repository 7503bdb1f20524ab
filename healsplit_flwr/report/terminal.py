"""What the commands and the Python API print."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from healsplit_flwr.errors import printable
from healsplit_flwr.report.cautions import NO_BETTER_THAN_CHANCE, answer_cautions, cautions, describe_privacy
from healsplit_flwr.report.wording import (
    headline,
    label_of,
    ordered_scores,
    percent,
    threshold_lines,
    with_interval,
)
from healsplit_flwr.runs.findings import FINDINGS, describe_rate, describe_scores, ranked_sites
from healsplit_flwr.runs.folder import SCORES, VERDICTS, Line, RunFolder
from healsplit_flwr.runs.thresholds import current_choice

_MOST_NAMED = 12
_MUCH_UNJUDGED = 0.05


class _Console(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text, keep="\n"), **options)


def console(*, stderr: bool = False) -> Console:
    """Names and paths come from users, so neither markup nor escape codes act."""
    # A notebook gets plain lines: a live bar there needs widgets, and its kernel poses as a terminal.
    terminal = False if Console().is_jupyter else None
    return _Console(
        stderr=stderr,
        markup=False,
        emoji=False,
        highlight=False,
        soft_wrap=True,
        force_jupyter=False,
        force_terminal=terminal,
    )


def say(lines: Iterable[str]) -> None:
    for line in lines:
        console().print(line)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        console(stderr=True).print(f"Warning: {warning}", style="yellow")


@contextmanager
def progress(total: int, unit: str, *, shown: bool = True) -> Iterator[Callable[..., None]]:
    """Yield a function of the count, a note and perhaps a new total. Without a terminal, it prints lines."""
    if not shown:
        yield lambda *_: None
        return
    output = console(stderr=True)
    counts = bars.BarColumn(), bars.MofNCompleteColumn(), bars.TextColumn(unit)
    columns = [*counts, bars.TimeElapsedColumn(), bars.TimeRemainingColumn()]
    note_column = bars.TextColumn("{task.description}", markup=False)
    with bars.Progress(
        *columns, note_column, console=output, speed_estimate_period=3600, refresh_per_second=2
    ) as bar:
        task = bar.add_task("starting Flower", total=total)

        def show(done: int, note: str, total: int = total) -> None:
            if done != bar.tasks[0].completed:
                bar.update(task, completed=done, description=note, total=total)
                if not output.is_terminal:
                    output.print(f"{done}/{total} {unit} {note}")

        yield show


def _score_lines(summary: Line) -> list[str]:
    """The line with the score that suits the data comes first."""
    plain, balanced = percent(summary["accuracy"]), percent(summary["balanced_accuracy"])
    majority = f"the majority class alone would score {percent(summary['majority_rate'])}"
    lines = {"accuracy": f"Accuracy     {plain} (balanced {balanced}; {majority})"}
    if ordered_scores(summary)[:1] == ["balanced_accuracy"]:
        lines["accuracy"] = f"Balanced     {balanced} (plain accuracy {plain}; {majority})"
    sought = f" for {summary['positive_class']!r}" if "positive_class" in summary else ""
    for key, beside, end in (("auc", "average_precision", sought), ("log_loss", "calibration_error", "")):
        if own := with_interval(key, summary):
            other = (text := with_interval(beside, summary)) and f"; {label_of(beside).lower()} {text}"
            lines[key] = f"{label_of(key):<13}{own}{other or ''}{end}"
    return [lines[key] for key in dict.fromkeys([*ordered_scores(summary), "accuracy"]) if key in lines]


def show_summary(folder: RunFolder) -> None:
    summary, say = folder.summary(), console().print
    assert summary
    clients, substitutes = summary["clients"], summary["substitutes"]
    if summary["no_better_than_chance"]:
        say(NO_BETTER_THAN_CHANCE, style="bold red")
    for place, line in enumerate(_score_lines(summary)):
        say(line, style=None if place else "bold")
    if choice := current_choice(folder, folder.read_json(SCORES)):
        say("\n".join(threshold_lines(choice)))
    if (best := summary.get("best")) and best["round"] != summary["rounds"]:
        say(
            f"Best round   {best['round']} by the validation data, with {headline(best)} on test data; "
            "export and predict take --best"
        )
    if privacy := describe_privacy(summary):
        say(f"Privacy      {privacy}")
    if "attack_success_rate" in summary:
        say(f"Backdoor     succeeds on {percent(summary['attack_success_rate'])} of triggered images")
    if clients["attackers"] is None:
        say("Truth        unknown: nothing here says which sites or samples are really bad")
    else:
        rates = {
            "caught in {} of their rounds": "attackers_caught",
            "honest clients suspected in {}": "honest_suspected",
        }
        known = [
            text.format(percent(clients[key])) for text, key in rates.items() if clients[key] is not None
        ]
        say(f"Attackers    {len(clients['attackers'])}, {'; '.join(known)}")
    reasons = {line["client"]: line["reason"] for line in folder.lines(VERDICTS) if line["outcome"] != "kept"}
    ranked = sorted(clients["rounds_suspected"].items(), key=lambda item: -item[1])
    for name, rounds in ranked[:_MOST_NAMED]:
        truth = "attacker" if name in (clients["attackers"] or ()) else "honest"
        role = "" if clients["attackers"] is None else f" ({truth})"
        say(f"  {name}{role}: {rounds} of {summary['rounds']} rounds; last because {reasons[name]}")
    if len(ranked) > _MOST_NAMED:
        say(f"  and {len(ranked) - _MOST_NAMED} more in {VERDICTS}")
    if substitutes["generated"]:
        say(
            "Substitutes  {generated:,} generated, {accepted:,} accepted, {trained_on:,} trained on, "
            "summed over rounds".format(**substitutes)
        )
    if any((repairs := summary["repairs"]).values()) and "findings" not in summary:
        say(
            f"Repairs      {percent(repairs['labels_changed'])} of the labels corrected, "
            f"{percent(repairs['samples_left_out'])} of the samples left out as corrupt or doubtful, "
            "in an average round"
        )
    warn([*answer_cautions(folder, str(folder.path)), *cautions(summary)])
    if (unjudged := summary["detection"]["unjudged"] or 0) > _MUCH_UNJUDGED:
        warn([f"{unjudged:.0%} of the samples were not judged: too few other clients hold their labels."])
    if folder.settings().defense.observe_only:
        say("Observe-only: these verdicts changed nothing.")
    if findings := summary.get("findings"):
        show_findings(folder.path, findings)
    say(f"Results      {folder.path}")
    if (page := folder.path / "report" / "report.html").exists():
        say(f"Report       {page}")


def show_findings(folder: Path, findings: Line) -> None:
    say, sites = console().print, findings["sites"]
    total = sum(counts["samples"] for counts in sites.values())
    found = sum(round(counts["share"] * counts["samples"]) for counts in sites.values())
    if "kept_by" in findings:
        say("Findings     Each site keeps its own, in findings/ beside site.toml, and tells nothing of them.")
    elif findings["labels"] == "judged":
        say(f"Findings     {found:,} of {total:,} samples look wrong. {describe_scores(findings['scores'])}")
    else:
        say(
            "Findings     The labels were not judged." + f" {found:,} samples stand out anyway." * bool(found)
        )
    ranked = [(name, sites[name]) for name in ranked_sites(sites)]
    for name, counts in ranked[:_MOST_NAMED]:
        kinds = ", ".join(
            f"{n:,} {key}" for key, n in counts.items() if n and key not in ("samples", "share")
        )
        rate = f"; {text} of its labels are wrong" if (text := describe_rate(findings, name)) else ""
        say(f"  {name}: {counts['share']:.1%} of {counts['samples']:,}{f' ({kinds})' if kinds else ''}{rate}")
    if len(ranked) > _MOST_NAMED:
        say(f"  and {len(ranked) - _MOST_NAMED} more sites")
    if findings["files"]:
        say(f"  A table and a page for each are in {folder / FINDINGS}")
    elif sites:
        say(
            "  They were withheld."
            if findings["withheld"]
            else "  Each site has its own, in findings/ beside site.toml."
        )
    warn(
        f"{name} got no findings: {cause}" for name, cause in list(findings["missing"].items())[:_MOST_NAMED]
    )
