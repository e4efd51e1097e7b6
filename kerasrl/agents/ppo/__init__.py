"""Proximal policy optimisation."""

from kerasrl.agents.agent import Agent
from kerasrl.agents.memory import actor_critic_memory
from kerasrl.config.actor_critic import PPOSettings

__all__ = ["learn"]

_SUMMARY = "proximal policy optimisation"
agent = Agent("ppo", PPOSettings, f"{__name__}.loop:train", _SUMMARY, actor_critic_memory)
learn = agent.learn
