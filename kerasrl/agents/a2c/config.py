"""A2C's settings. The defaults are the `atari` preset."""

import dataclasses

from kerasrl.agents.actor_critic.config import ActorCriticConfig, learning
from kerasrl.networks.rank import RankConfig


@dataclasses.dataclass(kw_only=True)
class Config(RankConfig, ActorCriticConfig):
    agent = "a2c"

    rmsprop_decay: float = learning(0.99, "Decay of RMSProp's mean square.", minimum=0, maximum=1)
    rmsprop_epsilon: float = learning(1e-5, "RMSProp's epsilon.", above=0)
    rmsprop_style: str = learning(
        "tf1",
        "tf1 starts the mean square at 1, the others at 0. torch adds epsilon outside the root, "
        "the others inside.",
        choices=("tf1", "keras", "torch"),
    )
    standardize_advantages: bool = learning(False, "Give each rollout's advantages variance 1.")
