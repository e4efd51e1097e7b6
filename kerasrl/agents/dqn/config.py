"""DQN's settings. The defaults are the `atari` preset."""

import dataclasses
from typing import TYPE_CHECKING, Any

from kerasrl.agents.dqn.dataset import require_as_recorded, settings_of_data, size_of_data
from kerasrl.errors import InputError
from kerasrl.machine import Memory
from kerasrl.networks.config import image_layout
from kerasrl.networks.heads import HEADS
from kerasrl.networks.rank import RankConfig
from kerasrl.networks.size import training_memory
from kerasrl.replay.uniform import Replay
from kerasrl.runs.config import RunConfig
from kerasrl.schedules import ConstantSchedule, LinearSchedule, PiecewiseSchedule, Schedule
from kerasrl.settings.fields import Need, group, with_default

if TYPE_CHECKING:
    from kerasrl.envs.task import Task

heads = group("Head")
learning = group("Learning")
replay = group("Replay")
exploring = group("Exploration")

MANY_OUTPUTS = Need(
    "--head categorical or quantile", lambda c: c.head != "scalar" or c.nb_atoms == 1
)
CATEGORICAL = Need("--head categorical, with --nb-atoms above 1", lambda c: c.head == "categorical")
QUANTILE = Need("--head quantile", lambda config: config.head == "quantile")
DUELING = Need("--dueling", lambda config: config.dueling)
PRIORITIZED = Need("--prioritized", lambda config: config.prioritized)
NO_BETA_SCHEDULE = Need(
    "--prioritized, without --prioritized-beta", lambda c: c.prioritized and not c.prioritized_beta
)
ONLINE = Need("training without --offline", lambda config: not config.offline)
FILMED = Need("a save_dir, without --offline", lambda c: c.save_dir and not c.offline)
PARAM_NOISE = Need("--param-noise", lambda config: config.param_noise and not config.offline)
CQL = Need("--cql", lambda config: config.cql)
CONVOLUTIONS = Need(
    "images and a built-in --torso other than mlp", lambda c: c.torso != "mlp" and not c.own_network
)
ADAM = Need("the built-in Adam, not optimizer=", lambda config: not config.own_optimizer)


@dataclasses.dataclass(kw_only=True)
class Config(RankConfig, RunConfig):
    agent = "dqn"
    shown = ("exploration", "loss", "max_priority")

    own_optimizer: bool = False

    num_envs: int = with_default(RunConfig, "num_envs", 1, needs=ONLINE)
    gym_monitor: bool = with_default(RunConfig, "gym_monitor", False, needs=FILMED)

    head: str = heads("categorical", "What is predicted for each action.", choices=HEADS)
    nb_atoms: int = heads(
        51,
        "Atoms of a categorical head, or quantiles of a quantile head. 1 atom is plain DQN.",
        minimum=1,
        maximum=2048,
        needs=MANY_OUTPUTS,
    )
    vmin: float | None = heads(
        None,
        "Lowest atom. Default: -10 with clipped rewards, else -1 / (1 - gamma).",
        needs=CATEGORICAL,
    )
    vmax: float | None = heads(
        None,
        "Highest atom. Default: 10 with clipped rewards, else 1 / (1 - gamma).",
        needs=CATEGORICAL,
    )
    kappa: float = heads(
        1.0, "Where the quantile loss turns from squared to linear.", minimum=0, needs=QUANTILE
    )
    dueling: bool = heads(False, "Predict a state's value and the actions' advantages apart.")
    shared_streams: bool = heads(
        False, "The two dueling streams share the last dense layer, which is faster.", needs=DUELING
    )

    lr: Schedule | None = learning(
        None, "Learning rate, or a schedule of it. Default: 2.5e-4.", minimum=0
    )
    adam_epsilon: float | None = learning(
        None, "Adam's epsilon. Default: 0.01 / batch size.", above=0, needs=ADAM
    )
    max_grad_norm: float = learning(10.0, "Limit on the gradient's norm; 0 for none.", minimum=0)
    batch_size: int = learning(32, "Transitions in an update.", minimum=1, maximum=65_536)
    learning_starts: int | None = learning(
        None,
        "Steps before the first update. Default: the larger of 5 batches and 1/200 of the replay.",
        minimum=0,
        needs=ONLINE,
    )
    learning_freq: int = learning(4, "Steps between rounds of updates.", minimum=1)
    gradient_steps: int = learning(1, "Updates in a round.", minimum=1, maximum=1_000_000)
    overlap: bool | None = learning(
        None,
        "Play on while each gradient is computed, with weights that are one update behind. "
        "Default: on for Atari.",
        needs=ONLINE,
        may_change=True,
    )
    target_update_freq: int | None = learning(
        None,
        "Steps between copies to the target network. Default: 10,000 for Atari, else 500.",
        minimum=1,
    )
    double_q: bool = learning(
        True, "The online network picks the next action; the target rates it."
    )
    multi_step: int = learning(
        1, "Rewards summed before bootstrapping.", minimum=1, maximum=1000, aliases=("n_step",)
    )
    advantage_learning: float = learning(
        0.0,
        "Lower each target by this share of how far its action falls short of the best. That "
        "keeps the best action's value and widens its lead.",
        minimum=0,
        maximum=0.99,
    )
    random_shift: Schedule = learning(
        ConstantSchedule(0),
        "Move each image that is trained on by up to this many pixels along each axis, so that "
        "what is learned in one place holds nearby. A schedule's values are rounded.",
        minimum=0,
        needs=CONVOLUTIONS,
    )
    average_updates: int = learning(
        0,
        "The policy that is evaluated and saved is a moving average of the weights over about this "
        "many updates; 0 for the latest weights.",
        minimum=0,
    )
    cql: bool = learning(False, "Push down the values of actions that the data did not take.")
    cql_weight: float = learning(1.0, "Weight of that penalty.", minimum=0, needs=CQL)

    offline: str | None = replay(
        None,
        "Learn from the replay in this dqn run's folder, and play only to evaluate. The "
        "environment's settings come from that run.",
    )
    replay_buffer_size: int = replay(1_000_000, "Transitions kept.", minimum=1, needs=ONLINE)
    prioritized: bool = replay(False, "Sample transitions by the size of their error.")
    prioritized_alpha: float = replay(
        0.6, "Exponent of the priorities.", minimum=0, maximum=1, needs=PRIORITIZED
    )
    prioritized_beta0: float = replay(
        0.4,
        "Exponent of the importance weights at the start. It rises to 1 over the run.",
        minimum=0,
        maximum=1,
        needs=NO_BETA_SCHEDULE,
    )
    prioritized_beta: Schedule | None = replay(
        None, "A schedule for that exponent instead.", minimum=0, maximum=1, needs=PRIORITIZED
    )
    prioritized_eps: float = replay(1e-6, "Added to every priority.", above=0, needs=PRIORITIZED)

    exploration: Schedule | None = exploring(
        None,
        "Schedule of epsilon. Default: 0:1,2%:0.1,20%:0.01, or 0 with --noisy.",
        minimum=0,
        maximum=1,
        needs=ONLINE,
    )
    exploration_repeats: int = exploring(
        1,
        "Most steps that a random action is held for. It is held for n steps with a chance in "
        "proportion to 1 / n^2.",
        minimum=1,
        maximum=100_000,
        needs=ONLINE,
    )
    noisy: bool = exploring(False, "Explore by learned noise on the dense layers' weights.")
    param_noise: bool = exploring(
        False,
        "Explore with a perturbed copy of the network, about as far off as epsilon would be.",
        needs=ONLINE,
    )
    param_noise_update_freq: int = exploring(
        50, "Steps between adaptations of the noise's scale.", minimum=1, needs=PARAM_NOISE
    )
    param_noise_reset_freq: int = exploring(
        10_000, "Most steps before the copy is drawn again.", minimum=1, needs=PARAM_NOISE
    )
    eval_epsilon: float = exploring(
        0.001,
        "Epsilon in evaluation, which keeps a policy from getting stuck.",
        minimum=0,
        maximum=1,
        may_change=True,
    )

    def inherited(self) -> dict[str, Any]:
        return settings_of_data(self.offline, self.save_dir) if self.offline else {}

    def switches(self) -> list[str]:
        steps = [f"{self.multi_step}step"] * (self.multi_step > 1)
        return [self.head, *steps, *super().switches(), *["offline"] * bool(self.offline)]

    def settle(self, task: "Task", given: dict[str, Any]) -> None:
        if self.offline:
            self.num_envs, self.learning_starts, self.gym_monitor = 1, 0, False
        super().settle(task, given)
        self._settle_head()
        self._settle_shift(task)
        if self.overlap is None or self.offline:
            self.overlap = task.rom is not None and not self.offline
        if self.noisy and self.param_noise:
            raise InputError("--noisy and --param-noise both perturb the weights. Choose one.")
        if "prioritized_beta0" in given:  # a flag beats the file's schedule
            self.prioritized_beta = given.get("prioritized_beta")
        if self.exploration is None:
            recipe = PiecewiseSchedule([(0, 1.0), ("2%", 0.1), ("20%", 0.01)])
            self.exploration = ConstantSchedule(0.0) if self.noisy else recipe
        if self.own_optimizer:
            self.lr = given.get("lr")
        else:
            self.lr = self.lr or ConstantSchedule(2.5e-4)
        self.adam_epsilon = self.adam_epsilon or 0.01 / self.batch_size
        self.target_update_freq = self.target_update_freq or (10_000 if task.rom else 500)
        if self.learning_starts is None:
            self.learning_starts = max(5 * self.batch_size, self.replay_buffer_size // 200)
        if self.offline:
            require_as_recorded(self, self.inherited())
        elif self.replay_buffer_size < self.batch_size:
            raise InputError(
                f"--replay-buffer-size ({self.replay_buffer_size}) must be at least --batch-size "
                f"({self.batch_size})."
            )

    def memory(self, task: "Task") -> Memory:
        outputs = task.spaces.num_actions * (1 if self.head == "scalar" else self.nb_atoms)
        fix = "Lower --batch-size."
        network = training_memory(self, task.spaces, [outputs], self.batch_size, fix)
        if self.offline:
            size = size_of_data(self.offline, self.save_dir)
            replay = Memory(size, f"the replay of {self.offline}", "Use a machine with more.")
        else:
            size = self.replay_buffer_size
            needed = Replay.bytes_needed(size, task.spaces, self.num_envs, self.multi_step)
            fix = "Lower --replay-buffer-size."
            replay = Memory(needed, f"a replay of {size:,} transitions", fix)
        return Memory.total(replay, network)

    def beta(self, step: int) -> float:
        schedule = self.prioritized_beta or LinearSchedule(self.prioritized_beta0, 1.0)
        return schedule.value(step, self.num_steps)

    def shift(self, step: int) -> int:
        return round(self.random_shift.value(step, self.num_steps))

    def _settle_shift(self, task: "Task") -> None:
        most = max(self.random_shift.extremes())
        if not CONVOLUTIONS.is_met(self):
            self.random_shift = ConstantSchedule(0)
        elif most >= (side := min(image_layout(task.spaces).sides)):
            raise InputError(
                f"--random-shift ({most:g}) must be less than the {side} pixels of an image's side."
            )

    def _settle_head(self) -> None:
        if self.head == "categorical" and self.nb_atoms == 1:
            self.head = "scalar"
        if self.head != "categorical":
            return
        reach = 10.0 if self.clip_rewards else round(1 / max(1 - self.gamma, 1e-3), 6)
        self.vmin = -reach if self.vmin is None else self.vmin
        self.vmax = reach if self.vmax is None else self.vmax
        if self.vmin >= self.vmax:
            raise InputError(f"--vmin ({self.vmin:g}) must be below --vmax ({self.vmax:g}).")
