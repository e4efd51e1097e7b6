"""PPO's settings. The defaults are the `atari` preset."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

from kerasrl.agents.actor_critic.config import LSTM, ActorCriticConfig, learning
from kerasrl.errors import InputError
from kerasrl.networks.rank import RankConfig
from kerasrl.schedules import ConstantSchedule, Schedule
from kerasrl.settings.fields import with_default

if TYPE_CHECKING:
    from kerasrl.envs.task import Task


@dataclasses.dataclass(kw_only=True)
class Config(RankConfig, ActorCriticConfig):
    agent = "ppo"

    torso: str = with_default(ActorCriticConfig, "torso", "slim")
    num_envs: int = with_default(ActorCriticConfig, "num_envs", 8)
    rollout_steps: int = with_default(ActorCriticConfig, "rollout_steps", 128)
    gae_lambda: float = with_default(ActorCriticConfig, "gae_lambda", 0.95)
    value_coef: float = with_default(ActorCriticConfig, "value_coef", 1.0)

    epochs: int = learning(3, "Passes over each rollout.", minimum=1, maximum=1_000_000)
    minibatches: int = learning(32, "Updates in a pass.", minimum=1)
    clip: Schedule = learning(
        ConstantSchedule(0.1),
        "How far an action's probability ratio may move from 1, or a schedule of it.",
        minimum=0,
    )
    adam_epsilon: float = learning(1e-5, "Adam's epsilon.", above=0)
    sequence_length: int | None = learning(
        None,
        "Steps that the LSTM is unrolled over. Default: the most that divides both the rollout's "
        "steps and a minibatch.",
        minimum=1,
        needs=LSTM,
    )

    def observations_per_update(self) -> int:
        return super().observations_per_update() // self.minibatches

    def settle(self, task: "Task", given: dict[str, Any]) -> None:
        super().settle(task, given)
        batch, rest = divmod(self.num_envs * self.rollout_steps, self.minibatches)
        if rest:
            raise InputError(
                f"--minibatches ({self.minibatches}) must divide the {self.num_envs} x "
                f"{self.rollout_steps} steps of a rollout (--num-envs x --rollout-steps)."
            )
        longest = math.gcd(self.rollout_steps, batch)
        self.sequence_length = (self.sequence_length or longest) if self.use_lstm else 1
        if longest % self.sequence_length:
            raise InputError(
                f"--sequence-length ({self.sequence_length}) must divide both --rollout-steps "
                f"({self.rollout_steps}) and the {batch} steps of a minibatch."
            )
