"""Soft actor-critic, for continuous actions."""

from kerasrl.agents.agent import Agent
from kerasrl.agents.memory import continuous_memory
from kerasrl.config.continuous import SACSettings

__all__ = ["learn"]

_SUMMARY = "soft actor-critic, for continuous actions"
agent = Agent("sac", SACSettings, f"{__name__}.loop:train", _SUMMARY, continuous_memory)
learn = agent.learn
