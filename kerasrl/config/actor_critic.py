"""The settings of PPO, A2C and A3C. On Atari, the defaults are their `atari` presets."""

import math
from typing import ClassVar

from kerasrl.config import recipes
from kerasrl.config.environment import ATARI, returns
from kerasrl.config.network import Initialization
from kerasrl.config.run import (
    SAVED,
    RankSettings,
    RunSettings,
    evaluation,
    learning,
)
from kerasrl.config.setting import Need, group, override
from kerasrl.errors import InputError
from kerasrl.machine import available_cores
from kerasrl.schedules import ConstantSchedule, LinearSchedule, Schedule

LSTM = Need("--use-lstm", lambda s: s.use_lstm)
OWN_WORKERS = Need(
    "another agent than a3c, whose environments are in workers already", lambda s: False
)

network = group("Network")
workers = group("Workers", may_change=True, per_call=True)


class ActorCriticSettings(RunSettings):
    action_kinds = ("discrete", "multi_discrete", "continuous")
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
    gae_lambda: float = returns(
        1.0, "Lambda of GAE; 1 gives plain n-step returns.", minimum=0, maximum=1
    )
    rollout_steps: int = learning(
        5, "Steps of each environment between updates.", minimum=1, aliases=("t_max",)
    )
    lr: Schedule = learning(7e-4, "Learning rate, or its schedule.", minimum=0)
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


class PPOSettings(RankSettings, ActorCriticSettings):
    recipes = {"task": recipes.PPO}

    torso = "slim"
    num_envs = 8
    rollout_steps = 128
    gae_lambda = 0.95
    value_coef = 1.0
    epochs: int = learning(3, "Passes over each rollout.", minimum=1, maximum=1_000_000)
    minibatches: int = learning(32, "Updates in a pass.", minimum=1)
    clip: Schedule = learning(
        0.1,
        "How far an action's probability ratio may move from 1, or a schedule of it.",
        minimum=0,
    )
    adam_epsilon: float = learning(1e-5, "Adam's epsilon.", above=0)
    sequence_length: int = learning(
        lambda s: math.gcd(s.rollout_steps, s.batch_size),
        "Steps that the LSTM is unrolled over. Default: the most that divides both the rollout's "
        "steps and a minibatch.",
        minimum=1,
        needs=LSTM,
        otherwise=1,
    )

    @property
    def batch_size(self) -> int:
        return super().batch_size // self.minibatches

    def check(self) -> None:
        super().check()
        if super().batch_size % self.minibatches:
            raise InputError(
                f"--minibatches ({self.minibatches}) must divide the {self.num_envs} x "
                f"{self.rollout_steps} steps of a rollout (--num-envs x --rollout-steps)."
            )
        if math.gcd(self.rollout_steps, self.batch_size) % self.sequence_length:
            raise InputError(
                f"--sequence-length ({self.sequence_length}) must divide both --rollout-steps "
                f"({self.rollout_steps}) and the {self.batch_size} steps of a minibatch."
            )


class A2CSettings(RankSettings, ActorCriticSettings):
    recipes = {"task": recipes.A2C}

    rmsprop_decay: float = learning(0.99, "Decay of RMSProp's mean square.", minimum=0, maximum=1)
    rmsprop_epsilon: float = learning(1e-5, "RMSProp's epsilon.", above=0)
    rmsprop_style: str = learning(
        "tf1",
        "tf1 starts the mean square at 1, the others at 0. torch adds epsilon outside the root, "
        "the others inside.",
        choices=("tf1", "keras", "torch"),
    )
    standardize_advantages: bool = learning(False, "Give each rollout's advantages variance 1.")


def _falling_in_version_1(settings: RunSettings, lr: Schedule) -> Schedule:
    if settings.version == 1 and isinstance(lr, ConstantSchedule):
        return LinearSchedule(lr.constant, 0.0)
    return lr


class A3CSettings(ActorCriticSettings):
    initialization = "fan_in"
    cores_setting, plays_in_workers = "num_envs", True
    recipes = {"task": recipes.A3C}
    positional = (("num_envs", "PROCESSES"), ("env", "ROM"))

    env = override("Pong", aliases=("rom",))
    torso = "nips"
    num_steps = override(80_000_000, aliases=("steps",))
    num_envs = override(
        lambda s: available_cores(),
        help="Worker processes, each with one environment. Default: the cores available.",
        aliases=("processes",),
        may_change=True,
    )
    env_workers = override(0, needs=OWN_WORKERS)
    device = override("auto", help="Where to evaluate: auto or cpu. The workers use the CPU.")
    threads = override(1, help="Threads of each process.")
    save_dir = override(None, aliases=("outdir",))
    eval_freq = override(1_000_000, aliases=("eval_frequency",))
    eval_episodes = override(10, aliases=("eval_n_runs",))
    lr = override(
        7e-4,
        help="Learning rate at the start, which falls linearly to 0; or a schedule of it.",
        from_number=lambda start: LinearSchedule(start, 0.0),
        fit=_falling_in_version_1,
    )
    entropy_coef = override(0.01, aliases=("beta",))
    value_coef = 0.25
    max_grad_norm = 40.0
    rmsprop_decay: float = learning(0.99, "Decay of RMSProp's mean square.", minimum=0, maximum=1)
    rmsprop_epsilon: float = learning(0.1, "RMSProp's epsilon, inside the root.", above=0)
    weight_decay: float = learning(0.0, "L2 penalty on the weights, never on biases.", minimum=0)
    profile: bool = workers(
        False,
        "Write profile-N.out, a cProfile file, for each worker.",
        needs=SAVED,
        otherwise=False,
    )
    use_sdl: bool = workers(
        False, "Show the first worker's game in a window.", needs=ATARI, otherwise=False
    )

    def check(self) -> None:
        super().check()
        if self.device == "gpu":
            raise InputError("--device gpu: A3C's workers train on the CPU. For a GPU, use a2c.")

    def cores(self) -> int:
        return int(self.num_envs * self.threads)
