"""The paper's six experiments. Each table shows cells of the grid in simulations/ that has its name."""

from results.layout import Column, Row, Table, against

_OURS = Column("HealSplit", seeds=1)
_DNC, _FLTRUST = against("dnc", "DnC", seeds=1), against("fltrust", "FLTrust", seeds=1)
_FEDAVG = against("fedavg", "FedAvg", seeds=1)
_RIVALS = [_OURS, _DNC, _FLTRUST, _FEDAVG]
_NOISE, _VARIANT = "attack=dp+sp", "defense.variant=paper"
_IMAGES = {"MNIST": "mnist", "Fashion-MNIST": "fashion", "CIFAR-10": "cifar10"}

_ATTACKS = "dp", "wp", "sp", "lp", "dp+sp", "wp+sp", "lp+sp"
_TABLE_2 = {
    "fedavg": (10.12, 44.74, 96.90, 79.23, 9.19, 68.22, 64.82),
    "trimmed-mean": (11.12, 64.82, 94.88, 79.71, 10.98, 70.31, 68.12),
    "median": (46.42, 62.90, 68.57, 80.44, 11.45, 46.64, 59.86),
    "sparsefed": (9.51, 13.23, 20.06, 74.50, 9.35, 75.24, 69.75),
    "krum": (76.77, 15.91, 71.62, 82.95, 70.48, 76.20, 70.68),
    "bulyan": (10.64, 21.90, 96.82, 77.26, 10.81, 73.00, 69.23),
    "fltrust": (76.48, 48.70, 94.42, 55.56, 73.39, 11.33, 32.41),
    "dnc": (80.58, 82.18, 95.33, 80.43, 76.34, 78.82, 75.33),
    "feddmc": (75.80, 31.96, 90.79, 62.53, 75.23, 30.42, 11.51),
    "shieldfl": (83.73, 84.24, 96.35, 78.18, 75.54, 75.16, 12.97),
}
_TABLE_2_HEALSPLIT = 96.86, 95.99, 96.75, 96.72, 93.88, 92.44, 93.88
_ABLATIONS = "no-vanilla", "no-ad", "no-distillation", "no-adversarial"
_TABLE_3 = {
    "MNIST": (93.88, 90.99, 87.34, 74.38, 92.74),
    "Fashion-MNIST": (84.11, 80.64, 75.17, 69.65, 82.59),
    "CIFAR-10": (53.87, 51.27, 46.40, 42.75, 51.55),
}

EXPERIMENTS = {
    "table2": Table(
        "Strategy",
        [Column(f"`{attack}`", f"attack={attack}", seeds=1) for attack in _ATTACKS],
        [
            Row("HealSplit", "mnist"),
            Row("The paper's variant", "mnist", _VARIANT, paper=_TABLE_2_HEALSPLIT),
            *(Row(f"`{name}`", "mnist", f"strategy={name}", paper=row) for name, row in _TABLE_2.items()),
        ],
        lead=False,
    ),
    "ablations": Table(
        "The paper's variant",
        [
            Column("Whole", seeds=1),
            *(Column(f"`{name}`", f"defense.ablation={name}", seeds=1) for name in _ABLATIONS),
            against("healsplit-drop", "No substitutes", seeds=1),
        ],
        [Row(name, data, f"{_NOISE} {_VARIANT}", paper=_TABLE_3[name]) for name, data in _IMAGES.items()],
    ),
    # Ten sites and two attackers are the defaults. Left unsaid, they share their trials with "table2".
    "clients": Table(
        "Sites",
        [_OURS, _DNC],
        [Row(str(n), "mnist", _NOISE if n == 10 else f"{_NOISE} clients={n}") for n in (5, 10, 20, 30)],
    ),
    "attackers": Table(
        "Attackers among ten",
        [_OURS, _DNC, _FLTRUST],
        [Row(str(n), "mnist", _NOISE if n == 2 else f"{_NOISE} malicious-ratio=0.{n}") for n in range(1, 6)],
    ),
    "datasets": Table("Data", _RIVALS, [Row(name, data, _NOISE) for name, data in _IMAGES.items()]),
    "non-iid": Table(
        "MNIST", _RIVALS, [Row(f"q = {q}", "mnist", f"{_NOISE} partition=q q={q}") for q in (0.3, 0.5)]
    ),
    "models": Table(
        "Model",
        [_OURS, _DNC, _FEDAVG],
        [
            Row("ResNet-18, `dp+sp`", "digits", f"{_NOISE} model=resnet18"),
            Row("ResNet-18, `lp`", "digits", "attack=lp model=resnet18"),
            Row("VGG16, `dp+sp`", "digits", f"{_NOISE} model=vgg16", {"FedAvg": 0}),
            Row("ResNet-152, `dp+sp`", "digits", f"{_NOISE} model=resnet152", {"FedAvg": 0, "DnC": 0}),
        ],
    ),
    "adaptive": Table(
        "Data", _RIVALS, [Row(name, data, "attack=adaptive") for name, data in _IMAGES.items()]
    ),
}
