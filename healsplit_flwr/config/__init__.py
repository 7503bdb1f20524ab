"""One validated, frozen settings model, and the parts of it that each role may see."""

from healsplit_flwr.config.groups import AttackSettings, DataSettings, ModelSettings, TrainingSettings
from healsplit_flwr.config.server import DefenseSettings, Limits
from healsplit_flwr.config.settings import ClientSettings, FederationSettings, MainServerSettings, Settings
from healsplit_flwr.config.sources import load_settings

__all__ = ["AttackSettings", "DataSettings", "DefenseSettings", "Limits", "ModelSettings", "TrainingSettings"]
__all__ += ["ClientSettings", "FederationSettings", "MainServerSettings", "Settings", "load_settings"]
