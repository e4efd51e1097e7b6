"""The settings that all actor-critics have. The defaults are A2C's."""

import dataclasses
import math
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from kerasrl.machine import Memory
from kerasrl.networks.config import Initialization
from kerasrl.networks.size import training_memory
from kerasrl.runs.config import RunConfig, evaluation, returns
from kerasrl.schedules import ConstantSchedule, Schedule
from kerasrl.settings.fields import Need, group, with_default

if TYPE_CHECKING:
    from kerasrl.envs.task import Task

network = group("Network")
learning = group("Learning")

LSTM = Need("--use-lstm", lambda config: config.use_lstm)


@dataclasses.dataclass(kw_only=True)
class ActorCriticConfig(RunConfig):
    initialization: ClassVar[Initialization] = "orthogonal"
    shown = ("updates", "entropy", "value_loss", "policy_loss")

    seed: int = with_default(RunConfig, "seed", 1)
    num_envs: int = with_default(RunConfig, "num_envs", 16)

    use_lstm: bool = network(False, "Put an LSTM before the heads.")
    lstm_size: int = network(256, "Units of the LSTM.", minimum=1, maximum=8192, needs=LSTM)

    gae_lambda: float = returns(
        1.0, "Lambda of GAE; 1 gives plain n-step returns.", minimum=0, maximum=1
    )

    rollout_steps: int = learning(
        5, "Steps of each environment between updates.", minimum=1, aliases=("t_max",)
    )
    lr: Schedule = learning(ConstantSchedule(7e-4), "Learning rate, or its schedule.", minimum=0)
    entropy_coef: float = learning(0.01, "Weight of the entropy bonus.", minimum=0)
    value_coef: float = learning(0.5, "Weight of the value's squared error.", minimum=0)
    max_grad_norm: float = learning(0.5, "Limit on the gradient's norm; 0 for none.", minimum=0)

    eval_sample: bool = evaluation(
        True, "Sample actions in evaluation rather than take the likeliest.", may_change=True
    )

    def observations_per_update(self) -> int:
        return self.num_envs * self.rollout_steps

    def memory(self, task: "Task") -> Memory:
        steps, fix = self.num_envs * self.rollout_steps, "Lower --rollout-steps or --num-envs."
        observation = math.prod(task.spaces.shape) * np.dtype(task.spaces.dtype).itemsize
        size = 2 * steps * (observation + 8 * self.lstm_size * self.use_lstm + 64)
        # An LSTM has about as many weights as two dense layers of these widths.
        top = [4 * self.lstm_size, self.lstm_size] if self.use_lstm else []
        top.append(task.spaces.num_actions + 1)
        return Memory.total(
            Memory(size, f"a rollout of {steps:,} steps", fix),
            training_memory(self, task.spaces, top, self.observations_per_update(), fix),
        )
