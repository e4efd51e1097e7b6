"""Proximal policy optimisation."""

from kerasrl.agents.api import Trainer

__all__ = ["learn"]

learn = Trainer("ppo").learn
