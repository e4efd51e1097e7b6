"""A3C's settings. The defaults are the `atari` preset."""

import dataclasses
from typing import TYPE_CHECKING, Any

from kerasrl.agents.actor_critic.config import ActorCriticConfig, learning
from kerasrl.envs.config import ATARI
from kerasrl.errors import InputError
from kerasrl.machine import Memory, available_cores
from kerasrl.runs.config import SAVED
from kerasrl.schedules import ConstantSchedule, LinearSchedule, Schedule
from kerasrl.settings.fields import group, with_default

if TYPE_CHECKING:
    from kerasrl.envs.task import Task

WORKER_BYTES = 600_000_000

workers = group("Workers")
Base = ActorCriticConfig


@dataclasses.dataclass(kw_only=True)
class Config(ActorCriticConfig):
    agent = "a3c"
    initialization = "fan_in"
    cores_setting = "num_envs"
    positional = (("num_envs", "PROCESSES"), ("env", "ROM"))

    env: str = with_default(Base, "env", "Pong", aliases=("rom",))
    torso: str = with_default(Base, "torso", "nips")
    num_steps: int = with_default(Base, "num_steps", 80_000_000, aliases=("steps",))
    num_envs: int = with_default(
        Base,
        "num_envs",
        None,
        help="Worker processes, each with one environment. Default: the cores available.",
        aliases=("processes",),
        may_change=True,
    )
    device: str = with_default(
        Base, "device", "auto", help="Where to evaluate: auto or cpu. The workers use the CPU."
    )
    threads: int | None = with_default(Base, "threads", 1, help="Threads of each process.")
    save_dir: str | None = with_default(Base, "save_dir", None, aliases=("outdir",))
    eval_freq: int = with_default(Base, "eval_freq", 1_000_000, aliases=("eval_frequency",))
    eval_episodes: int = with_default(Base, "eval_episodes", 10, aliases=("eval_n_runs",))
    lr: Schedule = with_default(
        Base,
        "lr",
        LinearSchedule(7e-4, 0.0),
        help="Learning rate at the start, which falls linearly to 0; or a schedule of it.",
        from_number=lambda start: LinearSchedule(start, 0.0),
    )
    entropy_coef: float = with_default(Base, "entropy_coef", 0.01, aliases=("beta",))
    value_coef: float = with_default(Base, "value_coef", 0.25)
    max_grad_norm: float = with_default(Base, "max_grad_norm", 40.0)

    rmsprop_decay: float = learning(0.99, "Decay of RMSProp's mean square.", minimum=0, maximum=1)
    rmsprop_epsilon: float = learning(0.1, "RMSProp's epsilon, inside the root.", above=0)
    weight_decay: float = learning(0.0, "L2 penalty on the weights, never on biases.", minimum=0)

    profile: bool = workers(
        False,
        "Write profile-N.out, a cProfile file, for each worker.",
        needs=SAVED,
        may_change=True,
    )
    use_sdl: bool = workers(
        False, "Show the first worker's game in a window.", needs=ATARI, may_change=True
    )

    def settle(self, task: "Task", given: dict[str, Any]) -> None:
        self.num_envs = self.num_envs or available_cores()
        super().settle(task, given)
        if self.device == "gpu":
            raise InputError("--device gpu: A3C's workers train on the CPU. For a GPU, use a2c.")
        if self.settings_version == 1 and isinstance(self.lr, ConstantSchedule):
            self.lr = LinearSchedule(self.lr.constant, 0.0)

    def cores(self) -> int:
        return self.num_envs * super().cores()

    def memory(self, task: "Task") -> Memory:
        size = self.num_envs * WORKER_BYTES
        crew = Memory(size, f"{self.num_envs} workers", "Use fewer.")
        return Memory.total(super().memory(task), crew)
