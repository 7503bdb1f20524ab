"""What the commands and the Python API print."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from healsplit_flwr.reporting.camps import describe_camps
from healsplit_flwr.reporting.folder import VERDICTS, RunFolder

_MOST_NAMED = 12
_MUCH_UNJUDGED = 0.05


def console(*, stderr: bool = False) -> Console:
    """Names and paths come from users, so nothing is read as markup."""
    # A notebook gets plain lines: a live bar there needs widgets, and its kernel poses as a terminal.
    terminal = False if Console().is_jupyter else None
    return Console(
        stderr=stderr,
        markup=False,
        emoji=False,
        highlight=False,
        soft_wrap=True,
        force_jupyter=False,
        force_terminal=terminal,
    )


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        console(stderr=True).print(f"Warning: {warning}", style="yellow")


@contextmanager
def progress(total: int, unit: str, *, shown: bool = True) -> Iterator[Callable[[int, str], None]]:
    """Yield a function of the count and a note. Without a terminal, each change is a line."""
    if not shown:
        yield lambda _done, _note: None
        return
    output = console(stderr=True)
    columns = [
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn(unit),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
    ]
    note_column = TextColumn("{task.description}", markup=False)
    with Progress(
        *columns, note_column, console=output, speed_estimate_period=3600, refresh_per_second=2
    ) as bar:
        task = bar.add_task("starting Flower", total=total)

        def show(done: int, note: str) -> None:
            if done != bar.tasks[0].completed:
                bar.update(task, completed=done, description=note)
                if not output.is_terminal:
                    output.print(f"{done}/{total} {unit} {note}")

        yield show


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1%}"


def show_summary(folder: RunFolder) -> None:
    summary, say = folder.summary(), console().print
    assert summary
    clients, substitutes = summary["clients"], summary["substitutes"]
    say(
        f"Accuracy     {percent(summary['accuracy'])} (balanced {percent(summary['balanced_accuracy'])}; "
        f"the majority class alone would score {percent(summary['majority_rate'])})",
        style="bold",
    )
    if (best := summary.get("best")) and best["round"] != summary["rounds"]:
        say(
            f"Best round   {best['round']}, with {percent(best['validation_accuracy'])} on validation data "
            f"and {percent(best['accuracy'])} on test data; export and predict take --best"
        )
    if "attack_success_rate" in summary:
        say(f"Backdoor     succeeds on {percent(summary['attack_success_rate'])} of triggered images")
    if clients["attackers"] is not None:
        caught, suspected = percent(clients["attackers_caught"]), percent(clients["honest_suspected"])
        say(
            f"Attackers    {len(clients['attackers'])}, caught in {caught} of their rounds; "
            f"honest clients suspected in {suspected}"
        )
    reasons = {line["client"]: line["reason"] for line in folder.lines(VERDICTS) if line["outcome"] != "kept"}
    ranked = sorted(clients["rounds_suspected"].items(), key=lambda item: -item[1])
    for name, rounds in ranked[:_MOST_NAMED]:
        role = (
            ""
            if clients["attackers"] is None
            else " (attacker)"
            if name in clients["attackers"]
            else " (honest)"
        )
        say(f"  {name}{role}: {rounds} of {summary['rounds']} rounds; last because {reasons[name]}")
    if len(ranked) > _MOST_NAMED:
        say(f"  and {len(ranked) - _MOST_NAMED} more in {VERDICTS}")
    if substitutes["generated"]:
        say(
            "Substitutes  {generated:,} generated, {accepted:,} accepted, {trained_on:,} trained on".format(
                **substitutes
            )
        )
    if any((repairs := summary.get("repairs", {})).values()):
        say(
            f"Repairs      {percent(repairs['labels_changed'])} of the labels corrected, "
            f"{percent(repairs['samples_left_out'])} of the samples left out as corrupt or doubtful"
        )
    if camps := describe_camps(summary):
        warn([camps])
    if summary["rounds_discarded"]:
        warn([f"{summary['rounds_discarded']} rounds trained nothing, because their average was unusable."])
    if (unjudged := summary["detection"]["unjudged"] or 0) > _MUCH_UNJUDGED:
        warn([f"{unjudged:.0%} of the samples were not judged: too few other clients hold their labels."])
    if folder.settings().defense.observe_only:
        say("Observe-only: these verdicts changed nothing.")
    say(f"Results      {folder.path}")
    if (page := folder.path / "report" / "report.html").exists():
        say(f"Report       {page}")
