"""The settings that every trainer has."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from kerasrl.envs.config import ATARI, EnvConfig
from kerasrl.errors import InputError
from kerasrl.extras import require_extra
from kerasrl.machine import Memory
from kerasrl.networks.config import NetworkConfig
from kerasrl.runs.addresses import remote_address, without_key
from kerasrl.settings.fields import Need, group, settings_of

if TYPE_CHECKING:
    from kerasrl.envs.batched import Step
    from kerasrl.envs.task import Task

run = group("Run")
returns = group("Returns")
saving = group("Saving")
evaluation = group("Evaluation and progress")
tracking = group("Weights & Biases")

SAVED = Need("a save_dir", lambda config: config.save_dir is not None)
TRACKED = Need("--wandb-project", lambda config: config.wandb_project and config.save_dir)
REMOTE = Need("--remote or --save-azure-container", lambda c: c.remote or c.save_azure_container)


@dataclasses.dataclass(kw_only=True)
class RunConfig(NetworkConfig, EnvConfig):
    agent: ClassVar[str]
    shown: ClassVar[tuple[str, ...]]  # the metrics that the progress display has
    positional: ClassVar[tuple[tuple[str, str], ...]] = ()  # settings that need no flag, and labels
    cores_setting: ClassVar[str] = "threads"  # the one whose default is the cores available

    seed: int = run(42, "Decides every random choice.", minimum=0)
    num_steps: int = run(
        10_000_000,
        "Steps to train for, summed over all environments. Raise it to extend a run.",
        minimum=1,
        may_change=True,
    )
    num_envs: int = run(1, "Environments played at once.", minimum=1, maximum=4096)

    gamma: float = returns(0.99, "Discount for each step.", minimum=0, maximum=1)
    clip_rewards: bool | None = returns(
        None, "Learn from the sign of each reward. Scores are never clipped. Default: on for Atari."
    )
    terminal_on_life_loss: bool = returns(
        True, "A lost life ends the return, though the game goes on.", needs=ATARI
    )

    save_dir: str | None = saving(
        None,
        "The run's folder. Default: $OPENAI_LOGDIR, else a new one under runs/; none from Python.",
        may_change=True,
    )
    save_freq: int = saving(
        1_000_000,
        "Steps between checkpoints; 0 saves only when the run starts, stops or ends.",
        minimum=0,
        needs=SAVED,
        may_change=True,
    )
    keep_checkpoints: int = saving(
        2, "How many of the newest checkpoints to keep.", minimum=2, needs=SAVED, may_change=True
    )
    load_on_start: bool = saving(
        True,
        "Resume the run in the folder. If off, a folder that holds a run is refused.",
        needs=SAVED,
        may_change=True,
    )
    remote: str | None = saving(
        None,
        "An az://, s3:// or gs:// address to copy the run to and resume it from.",
        needs=SAVED,
        may_change=True,
    )
    save_azure_container: str | None = saving(
        None,
        "ACCOUNT:KEY:CONTAINER, in place of --remote. An empty KEY is taken from the environment.",
        needs=SAVED,
        may_change=True,
        redact=without_key,
    )
    remote_endpoint: str | None = saving(
        None, "URL of a storage server other than the provider's.", needs=REMOTE, may_change=True
    )
    gym_monitor: bool = saving(
        False, "Film training games 0, 1, 8, 27, ... of the first environment.", needs=SAVED
    )

    eval_freq: int = evaluation(
        250_000,
        "Steps between evaluations, with one more at the end; 0 turns them off.",
        minimum=0,
        may_change=True,
    )
    eval_episodes: int = evaluation(
        10, "Games in an evaluation.", minimum=1, maximum=1_000_000, may_change=True
    )
    log_freq: int = evaluation(
        1_000,
        "Steps over which each point of a TensorBoard or W&B curve is averaged.",
        minimum=1,
        needs=SAVED,
        may_change=True,
    )
    quiet: bool = evaluation(False, "Print warnings and results only.", may_change=True)

    wandb_project: str | None = tracking(
        None, "Also log to this W&B project.", needs=SAVED, may_change=True
    )
    wandb_group: str | None = tracking(None, "The run's group.", needs=TRACKED, may_change=True)
    wandb_tags: tuple[str, ...] | None = tracking(
        None, "The run's tags, as in a,b.", needs=TRACKED, may_change=True
    )
    wandb_name: str | None = tracking(
        None,
        "The run's name. Default: the game, the agent and the switches that are on.",
        needs=TRACKED,
        may_change=True,
    )

    def inherited(self) -> dict[str, Any]:
        """Settings that come from another run. They beat the config file, but not the flags."""
        return {}

    def switches(self) -> list[str]:
        """A word for each variant of the algorithm that is on."""
        return [
            name
            for name, setting in settings_of(type(self)).items()
            if setting.default is False and not setting.may_change and getattr(self, name)
            if name != "gym_monitor"
        ]

    def settle(self, task: "Task", given: dict[str, Any]) -> None:
        """Fill in the defaults that depend on other settings, and refuse contradictions.

        `given` holds the flags or keyword arguments.
        """
        self.fit_network_to(task.spaces, given)
        self.choose_threads(small_ops=self.torso in ("small", "mlp"))
        if self.clip_rewards is None:
            self.clip_rewards = task.rom is not None
        self.levels = self.levels and task.rom is not None
        if self.level_seed is None:
            self.level_seed = self.seed
        if self.wandb_project and self.save_dir:
            require_extra("wandb", "wandb", "--wandb-project")
        if remote_address(self) and not self.save_dir:
            raise InputError("Remote storage needs a save_dir to copy from.")
        if self.num_envs > 1 or self.eval_freq or self.input_scaling != "unit":
            task.require_copies()
        if self.gym_monitor and self.save_dir:
            task.require_pictures()

    def cores(self) -> int:
        return self.threads or 1

    def memory(self, task: "Task") -> Memory:
        raise NotImplementedError

    def learning_signal(self, step: "Step") -> tuple[np.ndarray, np.ndarray]:
        """The rewards to learn from, and whether each ends its return."""
        rewards = np.sign(step.rewards) if self.clip_rewards else step.rewards
        return rewards, step.terminated | (step.life_lost & self.terminal_on_life_loss)
