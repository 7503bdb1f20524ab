"""Settings of the defense and of the main server's door. docs/settings.md describes each."""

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


class DefenseSettings(Group):
    variant: Literal["full", "paper"] = "full"
    trust: Literal["peers", "root"] = "peers"
    detector: Annotated[str, _one_of("tas")] = "tas"
    detector_options: Options = Field(default_factory=dict)
    healer: Annotated[str, _one_of("generative", "resample")] = "generative"
    healer_options: Options = Field(default_factory=dict)
    observe_only: bool = False
    measure_variance: bool = False

    tas: Literal["witness", "uniform"] = "witness"
    neighbors: int = Field(default=15, ge=1)
    damping: float = Field(default=0.85, gt=0, lt=1)
    walk_steps: int = Field(default=20, ge=1)
    pool_size: int = Field(default=3072, ge=32)
    witnesses: int = Field(default=15, ge=3)
    probe_size: int = Field(default=512, ge=8)
    rho: float = Field(default=0.6, gt=0, le=1)

    min_excess: float = Field(default=0.15, gt=0, lt=1)
    deviations: float = Field(default=4.0, gt=0)
    memory: float = Field(default=0.7, ge=0, lt=1)

    refresh_interval: int = Field(default=5, ge=1)
    gan_steps: int = Field(default=100, ge=1)
    anchoring: float = Field(default=0.97, ge=0, lt=1)
    distill_steps: int = Field(default=100, ge=1)
    confidence: float = Field(default=0.2, ge=0, lt=1)
    beta: float = Field(default=0.5, gt=0, lt=1)
    lambda_client: float = Field(default=0.1, ge=0)
    lambda_class: float = Field(default=1.0, ge=0)
    temperature: float = Field(default=2.0, gt=0)
    momentum: float = Field(default=0.9, gt=0, le=1)
    kappa: float = Field(default=5.0, ge=0)
    ablation: Literal["none", "no-vanilla", "no-ad", "no-distillation", "no-adversarial"] = "none"

    reject_factor: float = Field(default=4.0, ge=1)
    weight_cap: float = Field(default=2.0, ge=1)
    max_size_ratio: float = Field(default=10.0, ge=1)
    extreme_norm: float = Field(default=10.0, gt=1)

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
    samples: int = Field(default=1_000_000, ge=1)
    record_mb: int = Field(default=16_384, ge=1)
    streams: int = Field(default=128, ge=1)
    idle_seconds: float = Field(default=300.0, gt=0, le=LONGEST_SECONDS)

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
