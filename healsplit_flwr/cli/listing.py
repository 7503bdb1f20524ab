"""`healsplit list`. Run as a program, it writes the file that the command reads."""

import tomli_w

from healsplit_flwr.config.choices import FILE, choices
from healsplit_flwr.report.terminal import console

_TITLES = {"strategy": "Strategies", "attack": "Attacks", "model": "Models", "data set": "Data sets"}


def list_choices() -> None:
    """Print the strategies, attacks, models and data sets."""
    for kind, entries in choices().items():
        console().print(_TITLES[kind], style="bold")
        for name, summary in entries.items():
            console().print(f"  {name:<18} {summary}")
    console().print("A model may also be a Hugging Face id, such as facebook/dinov2-small, or its folder.")


def registered() -> dict[str, dict[str, str]]:
    from healsplit_flwr.attacks.registry import ATTACKS
    from healsplit_flwr.data.registry import DATASETS
    from healsplit_flwr.models import MODELS
    from healsplit_flwr.strategy.registry import STRATEGIES

    return {
        "strategy": STRATEGIES,
        "attack": {"none": "Every client is honest"}
        | {name: attack.summary for name, attack in ATTACKS.items()},
        "model": {name: model.summary for name, model in MODELS.items()},
        "data set": {name: source.summary for name, source in DATASETS.items()},
    }


if __name__ == "__main__":
    FILE.write_text(f"# Written by `make choices`.\n{tomli_w.dumps(registered())}")
