"""Asynchronous advantage actor-critic."""

from kerasrl.agents.agent import Agent
from kerasrl.agents.memory import a3c_memory
from kerasrl.config.actor_critic import A3CSettings

__all__ = ["learn"]

_SUMMARY = "asynchronous advantage actor-critic"
agent = Agent("a3c", A3CSettings, f"{__name__}.loop:train", _SUMMARY, a3c_memory)
learn = agent.learn
