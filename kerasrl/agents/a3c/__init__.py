"""Asynchronous advantage actor-critic."""

from kerasrl.agents.api import Trainer

__all__ = ["learn"]

learn = Trainer("a3c").learn
