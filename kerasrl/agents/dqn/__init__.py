"""Deep Q-learning, from plain DQN to Rainbow."""

from kerasrl.agents.api import Trainer

__all__ = ["learn"]

learn = Trainer("dqn").learn
