"""Deep Q-learning, from plain DQN to Rainbow."""

from kerasrl.agents.agent import Agent
from kerasrl.agents.memory import dqn_memory
from kerasrl.config.dqn import DQNSettings

__all__ = ["learn"]

_SUMMARY = "deep Q-learning, up to Rainbow"
agent = Agent("dqn", DQNSettings, f"{__name__}.loop:train", _SUMMARY, dqn_memory)
learn = agent.learn
