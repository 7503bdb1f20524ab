"""Settings of the defense and of the main server's limits."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from healsplit_flwr.config.base import LONGEST_SECONDS, Group, Options
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.plugins import absolute_reference, is_reference

LABEL_BYTES = 8
MIN_CLIENTS = 3
"""With fewer there is no majority to compare a client with."""


def _one_of(*built_in: str) -> AfterValidator:
    def check(name: str) -> str:
        if name not in built_in and not is_reference(name):
            raise ValueError(f"expected {', '.join(built_in)} or file.py:Class")
        return absolute_reference(name)

    return AfterValidator(check)


class DefenseTuning(Group):
    """What only an experiment on the defense itself would change."""

    measure_variance: bool = False
    """Record the inter-server gradient variance."""
    tas: Literal["witness", "uniform"] = "witness"
    """Where walks restart; `uniform` is the paper's literal reading."""
    neighbors: int = Field(default=15, ge=1)
    """The graph's k."""
    damping: float = Field(default=0.85, gt=0, lt=1)
    """Eq. 3's alpha."""
    walk_steps: int = Field(default=20, ge=1)
    """Steps of a walk."""
    pool_size: int = Field(default=3072, ge=32)
    """The most samples in the graph."""
    witnesses: int = Field(default=15, ge=3)
    """The most clients in the graph."""
    probe_size: int = Field(default=512, ge=8)
    """Samples by which a client is judged."""
    rho: float = Field(default=0.6, gt=0, le=1)
    """The threshold's highest quantile; keep it above the attackers' share."""

    min_excess: float = Field(default=0.15, gt=0, lt=1)
    """The share of poison that makes a suspect."""
    deviations: float = Field(default=4.0, gt=0)
    """The distance from its peers that does."""
    memory: float = Field(default=0.7, ge=0, lt=1)
    """The weight of earlier rounds' evidence."""

    refresh_interval: int = Field(default=5, ge=1)
    """Rounds between trainings of the GAN and the student."""
    gan_steps: int = Field(default=100, ge=1)
    """GAN steps in each."""
    anchoring: float = Field(default=0.97, ge=0, lt=1)
    """A substitute's correlation with a trusted sample; 0 is the GAN alone."""
    distill_steps: int = Field(default=100, ge=1)
    """Student steps in each training."""
    confidence: float = Field(default=0.2, ge=0, lt=1)
    """The student's least probability for a substitute's class."""
    beta: float = Field(default=0.5, gt=0, lt=1)
    """The range of Eq. 8's walk."""
    lambda_client: float = Field(default=0.1, ge=0)
    """The client loss's weight (Eq. 9, 13)."""
    lambda_class: float = Field(default=1.0, ge=0)
    """The class loss's weight."""
    temperature: float = Field(default=2.0, gt=0)
    """Of distillation (Eq. 11-12)."""
    momentum: float = Field(default=0.9, gt=0, le=1)
    """Of the teachers' weights (Eq. 14-15)."""
    kappa: float = Field(default=5.0, ge=0)
    """How sharply those follow the losses."""
    ablation: Literal["none", "no-vanilla", "no-ad", "no-distillation", "no-adversarial"] = "none"
    """`no-vanilla`, `no-ad`, `no-distillation` or `no-adversarial`."""

    reject_factor: float = Field(default=4.0, ge=1)
    """Weights this many typical distances out are rejected."""
    weight_cap: float = Field(default=2.0, ge=1)
    """The most that a newcomer or client half weighs, in median clients."""
    max_size_ratio: float = Field(default=10.0, ge=1)
    """The most that a large site's replica weighs, likewise."""
    extreme_norm: float = Field(default=10.0, gt=1)
    """A sample this many times the usual length is taken out."""


class DefenseSettings(DefenseTuning):
    variant: Literal["full", "paper"] = "full"
    """`paper` corrects no label, screens no sample and does not refit."""
    trust: Literal["peers", "root"] = "peers"
    """`root` trusts the server's own samples in place of the majority."""
    detector: Annotated[str, _one_of("tas")] = "tas"
    """What names the suspects, or `file.py:Class`."""
    detector_options: Options = Field(default_factory=dict)
    """Options of your own detector."""
    healer: Annotated[str, _one_of("generative", "resample")] = "generative"
    """What replaces flagged samples: `generative`, `resample` or `file.py:Class`."""
    healer_options: Options = Field(default_factory=dict)
    """Options of your own healer."""
    observe_only: bool = False
    """Report what HealSplit would do, and train as FedAvg does."""

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.trust == "root" and (self.variant, self.tas) != ("full", "witness"):
            raise ValueError('trust = "root" needs variant = "full" and tas = "witness"')
        for role, options in (("detector", self.detector_options), ("healer", self.healer_options)):
            if options and not is_reference(getattr(self, role)):
                raise ValueError(f"{role}-options are for a {role} of your own")
        return self


class Limits(Group):
    message_mb: int = Field(default=256, ge=2, le=2047)
    """The largest message, in MiB."""
    samples: int = Field(default=1_000_000, ge=1)
    """Samples from one client in a round."""
    record_mb: int = Field(default=16_384, ge=1)
    """Smashed data from one client in a round, in MiB."""
    streams: int = Field(default=128, ge=1)
    """Clients that send at once; a simulation raises it to `clients`."""
    idle_seconds: float = Field(default=300.0, gt=0, le=LONGEST_SECONDS)
    """The wait for a client's next batch."""

    def most_samples(self, sample_bytes: int) -> int:
        """What one client may send in a round."""
        return min(self.samples, self.record_mb * 2**20 // sample_bytes)

    def require_batch_fits(self, batch_size: int, sample_bytes: int) -> None:
        if (megabytes := batch_size * (sample_bytes + LABEL_BYTES) / 2**20) >= self.message_mb:
            raise HealSplitError(
                f"A batch takes {megabytes:,.1f} MiB and the limit on a message is {self.message_mb} MiB. "
                "Lower batch-size, use a bottleneck or raise limits.message-mb."
            )

    def require_round_fits(self, samples: int, sample_bytes: int) -> None:
        if samples > (most := self.most_samples(sample_bytes)):
            raise HealSplitError(
                f"A client would send {samples:,} samples in a round, and the main server takes {most:,}. "
                "Set samples-per-round, or raise limits.samples and limits.record-mb."
            )
