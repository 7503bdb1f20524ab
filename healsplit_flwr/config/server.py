"""Settings of the defense and of the main server's door. docs/settings.md describes each."""

from typing import Literal

from pydantic import Field

from healsplit_flwr.config.base import Group
from healsplit_flwr.errors import HealSplitError

LABEL_BYTES = 8


class DefenseSettings(Group):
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


class Limits(Group):
    message_mb: int = Field(default=256, ge=2, le=2047)
    samples: int = Field(default=1_000_000, ge=1)
    record_mb: int = Field(default=16_384, ge=1)
    streams: int = Field(default=128, ge=1)
    idle_seconds: float = Field(default=300.0, gt=0)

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
