"""Synchronous advantage actor-critic."""

from kerasrl.agents.agent import Agent
from kerasrl.agents.memory import actor_critic_memory
from kerasrl.config.actor_critic import A2CSettings

__all__ = ["learn"]

_SUMMARY = "synchronous advantage actor-critic"
agent = Agent("a2c", A2CSettings, f"{__name__}.loop:train", _SUMMARY, actor_critic_memory)
learn = agent.learn
