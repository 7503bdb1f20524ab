"""Settings of the data, the model, training and the attacks."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from healsplit_flwr.config.base import Group, Options, whole_number
from healsplit_flwr.config.renames import Renames


def _name_list(value: Any) -> Any:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


class OddSite(Group):
    """How the first simulated client differs from the others."""

    size: float = Field(default=1.0, ge=1e-3, le=1e3)
    """The first client's samples, as a multiple of another's. Needs `iid`."""
    contrast: float = Field(default=1.0, gt=0)
    """Scales its training images' contrast."""
    sole_class: str = ""
    """A class that it alone holds."""


class Columns(Group):
    """What the columns of a file of texts or rows are called."""

    label: str = "label"
    """The column of the class."""
    text: str = "text"
    """Of the text."""
    site: str = "site"
    """Of the site."""
    split: str = "split"
    """Of the split."""
    group: str = "group"
    """Of a patient or other group."""
    true_label: str = "true_label"
    """Of the true label, for scoring."""
    id: str = ""
    """Of the rows' names."""
    ignore: Annotated[tuple[str, ...], BeforeValidator(_name_list)] = ()
    """Columns to leave out."""
    numbers: Annotated[tuple[str, ...], BeforeValidator(_name_list)] = ()
    """Columns that hold numbers, whatever they look like."""
    categories: Annotated[tuple[str, ...], BeforeValidator(_name_list)] = ()
    """That hold categories, such as postcodes."""
    dates: Annotated[tuple[str, ...], BeforeValidator(_name_list)] = ()
    """That hold dates."""

    @property
    def types(self) -> dict[str, Any]:
        declared = {"number": self.numbers, "category": self.categories, "date": self.dates}
        return {name: kind for kind, names in declared.items() for name in names}

    @model_validator(mode="after")
    def _one_type_each(self) -> Self:
        if len(self.types) < sum(len({*names}) for names in (self.numbers, self.categories, self.dates)):
            raise ValueError("name a column in only one of numbers, categories and dates")
        return self


class DataSettings(Group):
    dataset: str = "mnist-5k"
    """A data set from `healsplit list`, or `file.py:function`."""
    data_dir: str = ""
    """The data set's folder or file."""
    classes: Annotated[tuple[str, ...], BeforeValidator(_name_list)] = ()
    """The federation's classes, separated by commas."""
    labels: Renames = ()
    """The class that each of the data's [own labels](data.md#sites-that-name-classes-differently) means."""
    columns: Columns = Columns()
    image_size: int = Field(default=0, ge=0, le=1024)
    """The side in pixels, 28 to 1,024; 0 is the model's or the data set's own."""
    interpolation: Literal["", "bilinear", "bicubic"] = ""
    """`bilinear` or `bicubic`; by default the model's own."""
    channels: Annotated[Literal[0, 1, 3], BeforeValidator(whole_number)] = 0
    """1 or 3; 0 is the data set's own."""
    gray_bits: Annotated[Literal[0, 12, 14, 16], BeforeValidator(whole_number)] = 0
    """The bits that your [16-bit gray images](data.md#images) use: 12, 14 or 16; 0 goes by each file."""
    test_ratio: float = Field(default=0.2, ge=0, lt=1)
    """Held out where the data has no test set."""
    validation_ratio: float = Field(default=0.1, ge=0, lt=1)
    """Held out of the rest, to choose settings on."""
    split_by: Literal["identity", "position"] = "identity"
    """Your samples are split by `identity`, or by `position` to compare with a run of release 0.2."""
    skip_unreadable: bool = False
    """Leave out unreadable samples instead of refusing to start."""
    reading: Literal["current", "earlier"] = "current"
    """`earlier` takes the rows and labels that release 0.2.0 took, to compare with one of its runs."""
    nested_classes: bool = False
    """The top folders are classes, though they look like sites."""
    corrections: str = ""
    """A table of findings with a column `accept`, or a folder of them."""
    correct_test: bool = False
    """Correct the test samples too. The score then no longer compares with an uncorrected run's."""
    clients: int = Field(default=10, ge=1, le=10_000)
    """Simulated clients, up to 10,000."""
    partition: Literal["iid", "q", "dirichlet", "site"] = "iid"
    """`iid`, `q`, `dirichlet` or `site`."""
    q: float = Field(default=0.5, ge=0, le=1)
    """The chance that a sample goes to its class's group of clients."""
    alpha: float = Field(default=0.5, gt=0)
    """The Dirichlet concentration; smaller is more skewed."""
    odd_site: OddSite = OddSite()
    root_samples: int = Field(default=100, ge=0)
    """Training samples that the server takes as its root, balanced by class."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Decides every random choice."""


class ModelSettings(Group):
    model: str = "cnn"
    """A model from `healsplit list`, a Hugging Face id, a folder, or `file.py:function`."""
    cut: str = ""
    """The last stage on the client."""
    bottleneck: int = Field(default=3, ge=0, le=1024)
    """Channels at the cut; 0 is no bottleneck."""
    unfreeze: bool = False
    """Train a pretrained client half too."""
    head: Literal["linear", "mlp"] = "linear"
    """Over a whole pretrained encoder: `linear` with dropout, or `mlp` with a hidden layer."""


class TrainingSettings(Group):
    release: Literal["auto", "smashed-data", "sums"] = "auto"
    """What sites send. `auto` is `smashed-data`, unless a real site allows only noised `sums`."""
    local_epochs: int = Field(default=1, ge=1)
    """Passes over the drawn samples in a round."""
    batch_size: int = Field(default=32, ge=2, le=4096)
    """2 to 4,096."""
    samples_per_round: int = Field(default=0, ge=0)
    """The most that a client draws in a round; 0 is all."""
    optimizer: Literal["adam", "sgd"] = "adam"
    """`adam`, or `sgd` with momentum 0.9. It starts afresh each round."""
    learning_rate: float = Field(default=2e-3, gt=0)
    """For both halves. Under `adam`, the ResNets and `vgg16` bring 0.0001."""
    pretrained_rate: float = Field(default=0.05, gt=0)
    """Pretrained layers learn at this part of it."""
    weight_decay: float = Field(default=0.0, ge=0)
    """Decoupled under `adam`."""
    augment: Annotated[tuple[str, ...], BeforeValidator(_name_list)] = ()
    """Transforms of `torchvision.transforms.v2`, separated by commas."""
    augment_options: Options = Field(default_factory=dict)
    """Arguments for each."""
    device: Literal["cpu", "auto", "cuda"] = "cpu"
    """`cpu`, `cuda`, or `auto` for CUDA wherever there is a GPU."""
    mixed_precision: bool = False
    """Train under bfloat16 autocast."""
    wire_bits: Annotated[Literal[32, 16, 8], BeforeValidator(whole_number)] = 32
    """Bits for each value that is sent: 32, 16 or 8."""

    @property
    def sends_sums(self) -> bool:
        return self.release == "sums"


class AttackSettings(Group):
    attack: str = "dp+sp"
    """Attacks joined by `+`, or `none`; `dp` is data poisoning. Your own data gets `none`."""
    attack_options: Options = Field(default_factory=dict)
    """For each part: `strength`, `share`, `start` and its own options."""
    attack_scale: float = Field(default=1.0, ge=0)
    """Multiplies every strength."""
    attack_start: int = Field(default=1, ge=1)
    """The attack's first round."""
    malicious_ratio: float = Field(default=0.2, ge=0, le=1)
    """The share of clients that attack."""
    poison_ratio: float = Field(default=1.0, ge=0, le=1)
    """The share of its samples that an attacker poisons."""

    def attackers_among(self, clients: int) -> int:
        return int(self.malicious_ratio * clients + 0.5)
