"""Settings of the data, the model, training and the attacks. docs/settings.md describes each."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from healsplit_flwr.config.base import Group, Options, later, whole_number


def _name_list(value: Any) -> Any:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


class OddSite(Group):
    """How the first simulated client differs from the others."""

    size: float = Field(default=1.0, ge=1e-3, le=1e3)
    contrast: float = Field(default=1.0, gt=0)
    sole_class: str = ""


class Columns(Group):
    """What the columns of a file of texts or rows are called."""

    label: str = "label"
    text: str = "text"
    site: str = "site"
    split: str = "split"
    group: str = "group"
    true_label: str = "true_label"
    id: str = ""
    ignore: Annotated[tuple[str, ...], BeforeValidator(_name_list)] = ()


class DataSettings(Group):
    dataset: str = "mnist-5k"
    data_dir: str = ""
    classes: Annotated[tuple[str, ...], BeforeValidator(_name_list)] = ()
    columns: Columns = later(Columns())
    image_size: int = Field(default=0, ge=0, le=1024)
    interpolation: Literal["", "bilinear", "bicubic"] = later("")
    channels: Annotated[Literal[0, 1, 3], BeforeValidator(whole_number)] = 0
    test_ratio: float = Field(default=0.2, ge=0, lt=1)
    validation_ratio: float = Field(default=0.1, ge=0, lt=1)
    skip_unreadable: bool = False
    nested_classes: bool = later(False)
    corrections: str = later("")
    clients: int = Field(default=10, ge=1, le=10_000)
    partition: Literal["iid", "q", "dirichlet", "site"] = "iid"
    q: float = Field(default=0.5, ge=0, le=1)
    alpha: float = Field(default=0.5, gt=0)
    odd_site: OddSite = OddSite()
    root_samples: int = Field(default=100, ge=0)
    seed: int = Field(default=0, ge=0, lt=2**63)


class ModelSettings(Group):
    model: str = "cnn"
    cut: str = ""
    bottleneck: int = Field(default=3, ge=0, le=1024)
    unfreeze: bool = later(False)


class TrainingSettings(Group):
    local_epochs: int = Field(default=1, ge=1)
    batch_size: int = Field(default=32, ge=2, le=4096)
    samples_per_round: int = Field(default=0, ge=0)
    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: float = Field(default=2e-3, gt=0)
    pretrained_rate: float = later(0.05, gt=0)
    weight_decay: float = later(0.0, ge=0)
    augment: Annotated[tuple[str, ...], BeforeValidator(_name_list)] = later(())
    augment_options: Options = later({})
    device: Literal["cpu", "auto", "cuda"] = "cpu"
    mixed_precision: bool = False
    wire_bits: Annotated[Literal[32, 16, 8], BeforeValidator(whole_number)] = 32


class AttackSettings(Group):
    attack: str = "dp+sp"
    attack_options: Options = Field(default_factory=dict)
    attack_scale: float = Field(default=1.0, ge=0)
    attack_start: int = Field(default=1, ge=1)
    malicious_ratio: float = Field(default=0.2, ge=0, le=1)
    poison_ratio: float = Field(default=1.0, ge=0, le=1)

    def attackers_among(self, clients: int) -> int:
        return int(self.malicious_ratio * clients + 0.5)
