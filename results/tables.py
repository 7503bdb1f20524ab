"""The tables of docs/results.md. The sweep runs exactly the trials that they show."""

from dataclasses import replace

from results.layout import Column, Control, Row, Table, against
from results.paper import EXPERIMENTS
from results.trials import Trial


def _everyone(attack: str, share: float) -> str:
    return f"attack={attack} malicious-ratio=1 poison-ratio={share}"


OURS, REFIT, FEDAVG = Column("HealSplit"), against("fedavg-refit"), against("fedavg", "FedAvg")
_FLTRUST, _LINEAR = against("fltrust", "FLTrust"), against("linear")
_ROOT, _SKEW, _DIRICHLET = "defense.trust=root", "partition=q q=0.7", "partition=dirichlet alpha=0.1"
_SHIFTED, _NOISY = _everyone("lp", 0.4), _everyone("dp+sp", 0.3)
_AUDITED = f"{_SHIFTED} findings=share"
_BACKDOOR = "attack=backdoor attack-options.backdoor.share=0.3"
_ONCE = {"FedAvg": 1, REFIT.label: 1, _LINEAR.label: 1}
"""For a baseline that is far behind."""
_SUMS = "release=sums"
_SMASHED = Column("Smashed data")
_ON_SUMS = [
    Column("Sums", _SUMS),
    Column("Sums, not healed", f"{_SUMS} strategy=linear"),
    _SMASHED,
]
_NO_ERRORS = {"F1, sums": 0, "F1, smashed data": 0}
_ONE_OF_FOUR = "attack=lp malicious-ratio=0.25"
_THREE = "findings=off malicious-ratio=0.3"

TABLES = {
    "clean": Table(
        "For reference",
        [Column("Even"), Column("q = 0.5", "partition=q q=0.5")],
        [Row("FedAvg on clean data", "fashion", "strategy=fedavg")],
        lead=False,
    ),
    "dirty": Table(
        "Every site has",
        [OURS, REFIT, against("fltrust", "FLTrust", seeds=1)],
        [
            Row("40% shifted labels", "fashion", _AUDITED, _ONCE),
            Row("40% shifted labels, q = 0.5", "fashion", f"{_SHIFTED} partition=q q=0.5", _ONCE),
            Row("40% random labels", "fashion", _everyone("lp-random", 0.4)),
            Row("30% noise (`dp+sp`)", "fashion", _NOISY, _ONCE),
        ],
    ),
    "hostile": Table(
        "Hostile sites",
        [OURS, _FLTRUST, against("fedavg-refit", seeds=1)],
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
            Row("Dirichlet 0.1", "fashion", _DIRICHLET),
            Row("One alone holds the shirts", "fashion", "odd-site.sole-class=Shirt"),
            Row("q = 0.7, two with `lp`", "fashion", f"{_SKEW} attack=lp"),
        ],
    ),
    "pretrained": Table(
        "Data",
        [OURS, _LINEAR, FEDAVG],
        [
            Row("CIFAR-10N, 6,000 images", "cifar10n-6k"),
            Row("Clothing", "clothing"),
            Row("Clothing, 40% shifted labels", "clothing", _SHIFTED, _ONCE),
            Row("Clothing, two sites `sp`", "clothing", "attack=sp"),
            Row("Banking77", "banking77"),
            Row("Banking77, 40% shifted labels", "banking77", _SHIFTED, _ONCE),
        ],
    ),
    "small": Table(
        "Clothing at five sites",
        [OURS, _LINEAR, FEDAVG],
        [
            Row(f"{photos} photos, {state}", f"clothing-{photos}", changes)
            for photos in (300, 600)
            for state, changes in {"clean": "", "5% random labels": _everyone("lp-random", 0.05)}.items()
        ],
    ),
    "harm": Table(
        "Clean data",
        [
            Column("Labels changed in training", metric="relabeled"),
            Column("Samples left out", metric="left-out"),
            Column("Labels reported as wrong", metric="accused"),
        ],
        [
            Row("Clothing, 300 photos", "clothing-300"),
            Row("Clothing, 600 photos", "clothing-600"),
            Row("Clothing", "clothing"),
            Row("Banking77", "banking77"),
            Row("Heart disease", "heart"),
        ],
        lead=False,
    ),
    "rare": Table(
        "AUC with 3% positives",
        [
            *(replace(column, metric="auc") for column in (OURS, FEDAVG)),
            Column("Pooled logistic regression", metric="auc", peer="scikit-learn"),
        ],
        [
            Row("Clean", "rare"),
            Row("One site flips every label", "rare", _ONE_OF_FOUR, {"Pooled logistic regression": 0}),
        ],
    ),
    "heart": Table(
        "Heart disease",
        [
            Column("HealSplit", seeds=5),
            against("fedavg-refit", seeds=5),
            against("fedavg", "FedAvg", seeds=5),
            Column("Pooled scikit-learn", seeds=5, peer="scikit-learn"),
        ],
        [
            Row("As published", "heart"),
            Row(
                "One hospital flips every label",
                "heart",
                _ONE_OF_FOUR,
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
            against("fedavg", "FedAvg", seeds=1),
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
        [OURS, _FLTRUST, against("dnc", "DnC"), FEDAVG],
        [
            Row("`sp-spike`", "mnist", "attack=sp-spike", {"*": 1}),
            Row("`wp-ascent`, with a root", "mnist", f"attack=wp-ascent {_ROOT}", {"*": 1, "HealSplit": 3}),
        ],
    ),
    "whole-cifar": Table(
        "Data", [OURS, _LINEAR, REFIT, FEDAVG], [Row("CIFAR-10N, whole", "cifar10n", "", {"*": 1})]
    ),
    "sums": Table(
        "Data",
        [*_ON_SUMS, Column("F1, sums", _SUMS, "f1"), Column("F1, smashed data", metric="f1")],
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
    "epsilon": Table(
        "Epsilon",
        [
            # 8 is the default. Left unsaid, it shares its trials with the table "sums".
            *(Column(str(n), _SUMS if n == 8 else f"{_SUMS} privacy.epsilon={n}") for n in (1, 2, 4, 8, 16)),
            _SMASHED,
        ],
        [
            Row("CIFAR-10N, 6,000 images", "cifar10n-6k"),
            Row("The same images, 40% shifted labels", "cifar10-6k", _SHIFTED),
            Row("Shifted, not healed", "cifar10-6k", f"{_SHIFTED} strategy=linear", {_SMASHED.label: 0}),
        ],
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
    **EXPERIMENTS,
}


_SCARCE = Row("Two sites `dp+sp`, q = 0.7", "fashion", f"{_SKEW} attack=dp+sp")
_PAPER = Column("The paper's variant", "defense.variant=paper", seeds=1)
CONTROLS = [
    Control("Relabeling and refit", Row("40% shifted labels", "fashion", _AUDITED), _PAPER),
    Control("Screen and refit", Row("30% noise", "fashion", _NOISY), _PAPER),
    *(
        Control("Refit", Row(f"No attack, {sites}", "fashion", changes), FEDAVG, whole=REFIT)
        for sites, changes in {"even sites": "", "q = 0.7": _SKEW, "Dirichlet 0.1": _DIRICHLET}.items()
    ),
    Control(
        "Witness teleports",
        Row("The paper's variant, `lp`, q = 0.7", "fashion", f"{_SKEW} attack=lp defense.variant=paper"),
        Column("Uniform teleports", "defense.tas=uniform"),
    ),
    Control("GAN and student", _SCARCE, against("healsplit-resample")),
    Control("Any substitutes", _SCARCE, against("healsplit-drop")),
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
