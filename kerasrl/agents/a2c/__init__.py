"""Synchronous advantage actor-critic."""

from kerasrl.agents.api import Trainer

__all__ = ["learn"]

learn = Trainer("a2c").learn
