"""Twin delayed DDPG, for continuous actions."""

from kerasrl.agents.agent import Agent
from kerasrl.agents.memory import continuous_memory
from kerasrl.config.continuous import TD3Settings

__all__ = ["learn"]

_SUMMARY = "twin delayed DDPG, for continuous actions"
agent = Agent("td3", TD3Settings, f"{__name__}.loop:train", _SUMMARY, continuous_memory)
learn = agent.learn
