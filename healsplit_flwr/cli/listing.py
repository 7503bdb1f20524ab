"""`healsplit list`."""

from healsplit_flwr.launch.display import console


def list_choices() -> None:
    """Print the strategies, attacks, models and data sets."""
    from healsplit_flwr.attacks.registry import ATTACKS
    from healsplit_flwr.data import DATASETS
    from healsplit_flwr.models import MODELS
    from healsplit_flwr.strategy.registry import STRATEGIES

    sections = {
        "Strategies": STRATEGIES,
        "Attacks": {"none": "Every client is honest"}
        | {name: attack.summary for name, attack in ATTACKS.items()},
        "Models": {name: model.summary for name, model in MODELS.items()},
        "Data sets": {name: source.summary for name, source in DATASETS.items()},
    }
    for title, entries in sections.items():
        console().print(title, style="bold")
        for name, summary in entries.items():
            console().print(f"  {name:<18} {summary}")
    console().print("A model may also be a Hugging Face id, such as facebook/dinov2-small, or its folder.")
