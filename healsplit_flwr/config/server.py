"""Settings of the defense and of the main server's door. docs/settings.md describes each."""

from typing import Literal

from pydantic import Field

from healsplit_flwr.config.base import Group


class DefenseSettings(Group):
    observe_only: bool = False

    tas: Literal["witness", "uniform"] = "witness"
    neighbors: int = Field(15, ge=1)
    damping: float = Field(0.85, gt=0, lt=1)
    walk_steps: int = Field(20, ge=1)
    pool_size: int = Field(3072, ge=32)
    witnesses: int = Field(15, ge=3)
    probe_size: int = Field(512, ge=8)
    rho: float = Field(0.6, gt=0, le=1)

    min_excess: float = Field(0.15, gt=0, lt=1)
    deviations: float = Field(4.0, gt=0)
    memory: float = Field(0.7, ge=0, lt=1)

    refresh_interval: int = Field(5, ge=1)
    gan_steps: int = Field(100, ge=1)
    distill_steps: int = Field(100, ge=1)
    confidence: float = Field(0.7, ge=0, lt=1)
    beta: float = Field(0.5, gt=0, lt=1)
    lambda_client: float = Field(0.1, ge=0)
    lambda_class: float = Field(1.0, ge=0)
    temperature: float = Field(2.0, gt=0)
    momentum: float = Field(0.9, gt=0, le=1)
    kappa: float = Field(5.0, ge=0)
    ablation: Literal["none", "no-vanilla", "no-ad", "no-distillation", "no-adversarial"] = "none"

    reject_factor: float = Field(4.0, ge=1)
    weight_cap: float = Field(2.0, ge=1)
    max_size_ratio: float = Field(10.0, ge=1)
    extreme_norm: float = Field(10.0, gt=1)


class Limits(Group):
    message_mb: int = Field(256, ge=2, le=2047)
    samples: int = Field(1_000_000, ge=1)
    record_mb: int = Field(16_384, ge=1)
    streams: int = Field(128, ge=1)
    idle_seconds: float = Field(300.0, gt=0)
