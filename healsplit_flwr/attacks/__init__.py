"""Attacks on labels, inputs, smashed data and weights. docs/attacks.md is the manual."""

from healsplit_flwr.attacks.base import Attack, AttackContext, Overview

__all__ = ["Attack", "AttackContext", "Overview"]
