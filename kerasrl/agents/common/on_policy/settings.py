"""The settings that PPO, A2C and A3C share. They declare the defaults of the `atari` presets."""

from typing import ClassVar

from kerasrl.config.environment import returns
from kerasrl.config.network import Initialization
from kerasrl.config.recipes import COMMON, has_images, hidden_sizes
from kerasrl.config.run import (
    RunSettings,
    evaluation,
    learning,
    learning_rate,
)
from kerasrl.config.setting import Need, group
from kerasrl.core.schedules import Schedule

ACTOR_CRITIC = COMMON | {
    "hidden": hidden_sizes(64, 64),
    "activation": lambda s: "relu" if has_images(s) else "tanh",
    "shared_torso": lambda s: bool(has_images(s) or s.network),
    # A shared torso learns its features through the critic's weights, which must not be tiny.
    "value_gain": lambda s: 1 if s.shared_torso else 0.01,
    "eval_sample": False,
    "gae_lambda": 0.95,
}

LSTM = Need("--use-lstm", lambda s: s.use_lstm)

network = group("Network")


class ActorCriticSettings(RunSettings):
    action_kinds = ("discrete", "multi_discrete", "continuous", "mixed")
    initialization: ClassVar[Initialization] = "orthogonal"
    progress_metrics = ("updates", "entropy", "value_loss", "policy_loss")

    seed = 1
    num_envs = 16
    use_lstm: bool = network(False, "Put an LSTM before the heads.")
    lstm_size: int = network(256, "Units of the LSTM.", minimum=1, maximum=8192, needs=LSTM)
    shared_torso: bool = network(
        True,
        "The policy and the value share their hidden layers. Your own network is always shared.",
        needs=Need("training without --use-lstm", lambda s: not s.use_lstm),
        otherwise=True,
    )
    bounded_mean: bool = network(
        False,
        "Keep the mean action within its bounds by a tanh, as a policy of bc or iql does.",
        needs=Need("continuous actions", lambda s: bool(s.spec.actions.amounts)),
        otherwise=False,
    )
    value_gain: float = network(
        1.0,
        "The size of the value head's first weights. An untrained critic's random slope steers the "
        "first updates, and can turn the policy away from a distant goal for good.",
        minimum=0,
        needs=Need("PPO's or A2C's orthogonal weights", lambda s: s.initialization == "orthogonal"),
        otherwise=1.0,
    )
    gae_lambda: float = returns(
        1.0, "Lambda of GAE; 1 gives plain n-step returns.", minimum=0, maximum=1
    )
    rollout_steps: int = learning(
        5, "Steps of each environment between updates.", minimum=1, aliases=("t_max",)
    )
    lr: Schedule | None = learning_rate(7e-4)
    entropy_coef: float = learning(0.01, "Weight of the entropy bonus.", minimum=0)
    value_coef: float = learning(0.5, "Weight of the value's squared error.", minimum=0)
    max_grad_norm: float = learning(0.5, "Limit on the gradient's norm; 0 for none.", minimum=0)
    eval_sample: bool = evaluation(
        True, "Sample actions in evaluation rather than take the likeliest."
    )

    @property
    def lstm_units(self) -> int:
        return self.lstm_size if self.use_lstm else 0

    @property
    def batch_size(self) -> int:
        """The steps that one update learns from."""
        return self.num_envs * self.rollout_steps
