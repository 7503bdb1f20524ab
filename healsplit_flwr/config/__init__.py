"""One validated, frozen settings model, and the parts of it that each role may see."""

from healsplit_flwr.config.groups import AttackSettings, DataSettings, ModelSettings, TrainingSettings

__all__ = ["AttackSettings", "DataSettings", "ModelSettings", "TrainingSettings"]
