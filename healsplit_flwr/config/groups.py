"""Settings of the data, the model, training and the attacks. docs/settings.md describes each."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from healsplit_flwr.config.base import Group, Options


def _name_list(value: Any) -> Any:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


class DataSettings(Group):
    dataset: str = "mnist-5k"
    data_dir: str = ""
    classes: Annotated[tuple[str, ...], BeforeValidator(_name_list)] = ()
    image_size: int = Field(0, ge=0, le=224)
    channels: Annotated[Literal[0, 1, 3], BeforeValidator(int)] = 0
    test_ratio: float = Field(0.2, ge=0, lt=1)
    validation_ratio: float = Field(0.1, ge=0, lt=1)
    skip_unreadable: bool = False
    clients: int = Field(10, ge=1, le=10_000)
    partition: Literal["iid", "q", "dirichlet", "site"] = "iid"
    q: float = Field(0.5, ge=0, le=1)
    alpha: float = Field(0.5, gt=0)
    root_samples: int = Field(100, ge=0)
    seed: int = Field(0, ge=0, lt=2**63)


class ModelSettings(Group):
    model: str = "cnn"
    cut: str = ""
    bottleneck: int = Field(3, ge=0, le=1024)


class TrainingSettings(Group):
    local_epochs: int = Field(1, ge=1)
    batch_size: int = Field(32, ge=2, le=4096)
    samples_per_round: int = Field(0, ge=0)
    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: float = Field(2e-3, gt=0)


class AttackSettings(Group):
    attack: str = "dp+sp"
    attack_options: Options = Field(default_factory=dict)
    attack_scale: float = Field(1.0, ge=0)
    attack_start: int = Field(1, ge=1)
    malicious_ratio: float = Field(0.2, ge=0, le=1)
    poison_ratio: float = Field(1.0, ge=0, le=1)
