"""The tables of docs/results.md. The sweep runs exactly the trials that they show."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from results.trials import Trial


@dataclass(frozen=True)
class Column:
    label: str
    changes: str = ""
    metric: str = "accuracy"
    seeds: int = 3
    peer: str = ""


@dataclass(frozen=True)
class Row:
    label: str
    data: str
    changes: str = ""
    seeds: dict[str, int] = field(default_factory=dict)
    """For a column's label, or for `*`, where it differs from the column's own. 0 leaves the cell empty."""

    def trials(self, column: Column) -> list[Trial]:
        count = self.seeds.get(column.label, min(self.seeds.get("*", column.seeds), column.seeds))
        changes = " ".join(sorted(f"{self.changes} {column.changes}".split()))
        return [Trial(self.data, changes, seed, column.peer) for seed in range(count)]


@dataclass(frozen=True)
class Table:
    corner: str
    columns: list[Column]
    rows: list[Row]
    lead: bool = True
    """Whether to compare the first column with the best of the others."""

    def row(self, label: str) -> Row:
        return {row.label: row for row in self.rows}[label]

    def trials(self) -> Iterator[Trial]:
        for row in self.rows:
            for column in self.columns:
                yield from row.trials(column)


def _everyone(attack: str, share: float) -> str:
    return f"attack={attack} malicious-ratio=1 poison-ratio={share}"


def _against(strategy: str, label: str = "", *, seeds: int = 3) -> Column:
    return Column(label or f"`{strategy}`", f"strategy={strategy}", seeds=seeds)


OURS, REFIT, FEDAVG = Column("HealSplit"), _against("fedavg-refit"), _against("fedavg", "FedAvg")
_FLTRUST = _against("fltrust", "FLTrust")
_ROOT, _SKEW = "defense.trust=root", "partition=q q=0.7"
_SHIFTED, _NOISY = _everyone("lp", 0.4), _everyone("dp+sp", 0.3)
_AUDITED = f"{_SHIFTED} findings=share"
_BACKDOOR = "attack=backdoor attack-options.backdoor.share=0.3"
_ONCE = {"FedAvg": 1, REFIT.label: 1}
"""For a baseline that is far behind."""
_SUMS, _SMASHED = "release=sums", "release=smashed-data"
_ON_SUMS = [
    Column("Sums", _SUMS),
    Column("Sums, not healed", f"{_SUMS} strategy=linear"),
    Column("Smashed data", _SMASHED),
]
_NO_ERRORS = {"F1, sums": 0, "F1, smashed data": 0}
_THREE = "findings=off malicious-ratio=0.3"
_BASELINES = "fedavg trimmed-mean median sparsefed krum bulyan fltrust dnc feddmc shieldfl".split()  # noqa: SIM905

TABLES = {
    "clean": Table(
        "For reference",
        [Column("Even"), Column("q = 0.5", "partition=q q=0.5")],
        [Row("FedAvg on clean data", "fashion", "strategy=fedavg")],
        lead=False,
    ),
    "dirty": Table(
        "Every site has",
        [OURS, REFIT, _against("fltrust", "FLTrust", seeds=1)],
        [
            Row("40% shifted labels", "fashion", _AUDITED, _ONCE),
            Row("40% shifted labels, q = 0.5", "fashion", f"{_SHIFTED} partition=q q=0.5", _ONCE),
            Row("40% random labels", "fashion", _everyone("lp-random", 0.4)),
            Row("30% noise (`dp+sp`)", "fashion", _NOISY, _ONCE),
        ],
    ),
    "hostile": Table(
        "Hostile sites",
        [OURS, _FLTRUST, _against("fedavg-refit", seeds=1)],
        [
            *(Row(f"{n}, `lp`", "fashion", f"{_ROOT} attack=lp malicious-ratio=0.{n}") for n in (5, 7, 9)),
            *(
                Row(f"7, `{attack}`", "fashion", f"{_ROOT} attack={attack} malicious-ratio=0.7")
                for attack in ("dp+sp", "wp", "lp-constant")
            ),
            Row(
                "7, `lp`, no root",
                "fashion",
                "attack=lp malicious-ratio=0.7",
                {"HealSplit": 1, "FLTrust": 0},
            ),
        ],
    ),
    "skew": Table(
        "Sites",
        [OURS, REFIT],
        [
            Row("Even", "fashion"),
            Row("q = 0.7", "fashion", _SKEW),
            Row("Dirichlet 0.1", "fashion", "partition=dirichlet alpha=0.1"),
            Row("One alone holds the shirts", "fashion", "odd-site.sole-class=Shirt"),
            Row("q = 0.7, two with `lp`", "fashion", f"{_SKEW} attack=lp"),
        ],
    ),
    "pretrained": Table(
        "Data",
        [OURS, REFIT, FEDAVG],
        [
            Row("CIFAR-10N, 6,000 images", "cifar10n-6k"),
            Row("Clothing", "clothing"),
            Row("Clothing, 40% shifted labels", "clothing", _SHIFTED, _ONCE),
            Row("Clothing, two sites `sp`", "clothing", "attack=sp"),
            Row("Banking77", "banking77"),
            Row("Banking77, 40% shifted labels", "banking77", _SHIFTED, _ONCE),
        ],
    ),
    "heart": Table(
        "Heart disease",
        [
            Column("HealSplit", seeds=5),
            _against("fedavg-refit", seeds=5),
            _against("fedavg", "FedAvg", seeds=5),
            Column("Pooled scikit-learn", seeds=5, peer="scikit-learn"),
        ],
        [
            Row("As published", "heart"),
            Row(
                "One hospital flips every label",
                "heart",
                "attack=lp malicious-ratio=0.25",
                {"Pooled scikit-learn": 0},
            ),
        ],
    ),
    "findings": Table(
        "Wrong labels",
        [Column("HealSplit", metric="f1"), Column("cleanlab", metric="f1", peer="cleanlab")],
        [
            Row("CIFAR-10N, 6,000 images", "cifar10n-6k"),
            Row("The same, Dirichlet 0.5", "cifar10n-6k", "partition=dirichlet"),
            Row("Clothing, 40% shifted", "clothing", _SHIFTED),
            Row("Clothing, 40% random", "clothing", _everyone("lp-random", 0.4)),
            Row("Clothing, 5% shifted", "clothing", _everyone("lp", 0.05)),
            Row("Clothing, 30% at one site", "clothing", "attack=lp malicious-ratio=0.1 poison-ratio=0.3"),
            Row("Banking77, 40% shifted", "banking77", _SHIFTED, {"cleanlab": 0}),
            Row("Fashion-MNIST, 40% shifted", "fashion", _AUDITED, {"cleanlab": 0}),
        ],
    ),
    "backdoor": Table(
        "Backdoor",
        [
            OURS,
            Column("Its success", metric="backdoor"),
            _against("fedavg", "FedAvg", seeds=1),
            Column("Its success", "strategy=fedavg", "backdoor", seeds=1),
        ],
        [
            Row("MNIST, 30% of their samples", "mnist", _BACKDOOR, {"*": 1}),
            Row("Clothing, all of them", "clothing", "attack=backdoor"),
        ],
        lead=False,
    ),
    "other-attacks": Table(
        "Attack",
        [OURS, _FLTRUST, _against("dnc", "DnC"), FEDAVG],
        [
            Row("`adaptive`", "mnist", "attack=adaptive", {"*": 1}),
            Row("`sp-spike`", "mnist", "attack=sp-spike", {"*": 1}),
            Row("`wp-ascent`, with a root", "mnist", f"attack=wp-ascent {_ROOT}", {"*": 1, "HealSplit": 3}),
        ],
    ),
    "table2": Table(
        "Strategy",
        [
            Column(f"`{attack}`", f"attack={attack}", seeds=1)
            for attack in ("dp", "wp", "sp", "lp", "dp+sp", "wp+sp", "lp+sp")
        ],
        [
            Row("HealSplit", "mnist"),
            Row("The paper's variant", "mnist", "defense.variant=paper"),
            *(Row(f"`{name}`", "mnist", f"strategy={name}") for name in _BASELINES),
        ],
        lead=False,
    ),
    "whole-cifar": Table("Data", [OURS, REFIT, FEDAVG], [Row("CIFAR-10N, whole", "cifar10n", "", {"*": 1})]),
    "sums": Table(
        "Data",
        [*_ON_SUMS, Column("F1, sums", _SUMS, "f1"), Column("F1, smashed data", _SMASHED, "f1")],
        [
            Row("CIFAR-10N, 6,000 images", "cifar10n-6k"),
            Row("The same images, 40% shifted labels", "cifar10-6k", _SHIFTED),
            Row("CIFAR-10N, whole, epsilon 2", "cifar10n-98", "privacy.epsilon=2", {"*": 1}),
            Row("Clothing", "clothing", "", _NO_ERRORS),
            Row("Clothing, 40% shifted labels", "clothing", _SHIFTED),
            Row("Banking77", "banking77", "", _NO_ERRORS),
        ],
        lead=False,
    ),
    "sums-tables": Table(
        "AUC",
        [
            *(replace(column, metric="auc") for column in _ON_SUMS),
            Column("Pooled logistic regression", _SUMS, "auc", peer="scikit-learn"),
        ],
        [Row("Heart disease", "heart"), Row("Adult, epsilon 2", "adult", "privacy.epsilon=2")],
        lead=False,
    ),
    "sums-hostile": Table(
        "Three of ten sites",
        _ON_SUMS,
        [
            Row(label, "cifar10-6k", f"{_THREE} attack={attack}", {"Smashed data": 3 * (attack == "lp")})
            for label, attack in {
                "Stay away": "results.absent:Absent",
                "Shift every label": "lp",
                "Add noise": "sums-noise",
                "Send huge sums": "sums-huge",
                "Send impossible sums": "sums-impossible",
                "Collude": "sums-collude",
            }.items()
        ],
        lead=False,
    ),
    "fine-tuning": Table(
        "`timm/resnet18.a1_in1k`",
        [Column("Last stage fine-tuned", "cut=block3", seeds=1), Column("Frozen")],
        [Row("Clothing", "clothing", "findings=off model=timm/resnet18.a1_in1k")],
    ),
}


@dataclass(frozen=True)
class Control:
    """A part, and the same case without it."""

    part: str
    case: Row
    without: Column
    whole: Column = OURS


_SCARCE = Row("Two sites `dp+sp`, q = 0.7", "fashion", f"{_SKEW} attack=dp+sp")
_PAPER = Column("The paper's variant", "defense.variant=paper", seeds=1)
CONTROLS = [
    Control("Relabeling and refit", Row("40% shifted labels", "fashion", _AUDITED), _PAPER),
    Control("Screen and refit", Row("30% noise", "fashion", _NOISY), _PAPER),
    Control("Refit", Row("No attack", "fashion"), FEDAVG, whole=REFIT),
    Control(
        "Witness teleports",
        Row("The paper's variant, `lp`, q = 0.7", "fashion", f"{_SKEW} attack=lp defense.variant=paper"),
        Column("Uniform teleports", "defense.tas=uniform"),
    ),
    Control("GAN and student", _SCARCE, _against("healsplit-resample")),
    Control("Any substitutes", _SCARCE, _against("healsplit-drop")),
    Control(
        "Five batches in flight", Row("No attack", "fashion"), Column("One"), whole=Column("", "window=5")
    ),
    Control(
        "8-bit wire", Row("30% noise", "fashion", _NOISY), Column("32 bits"), whole=Column("", "wire-bits=8")
    ),
]
NAMES = [*TABLES, "controls"]


def trials_of(names: list[str]) -> list[Trial]:
    """Each once, and all of one seed before the next."""
    found = [trial for name in names if name in TABLES for trial in TABLES[name].trials()]
    for control in CONTROLS if "controls" in names else ():
        found += control.case.trials(control.whole) + control.case.trials(control.without)
    return sorted(dict.fromkeys(found), key=lambda trial: trial.seed)
