"""DQN's settings. The defaults that they declare are those of the `atari` preset."""

import typing

from kerasrl.agents.common.off_policy.settings import ONLINE, OffPolicySettings
from kerasrl.agents.dqn import recipes
from kerasrl.config.network import GRID_TORSOS, Initialization
from kerasrl.config.run import BUILT_IN_OPTIMIZER, NoveltySettings, learning, learning_rate
from kerasrl.config.setting import Need, group, override
from kerasrl.core.errors import InputError
from kerasrl.core.schedules import Schedule

# Named rather than imported, so that settings can be read without loading TensorFlow.
HEADS = {
    "categorical": "kerasrl.agents.dqn.heads:CategoricalHead",
    "quantile": "kerasrl.agents.dqn.heads:QuantileHead",
    "implicit_quantile": "kerasrl.agents.dqn.heads:ImplicitQuantileHead",
    "scalar": "kerasrl.agents.dqn.heads:ScalarHead",
}

MAX_ACTIONS = 10_000

MANY_OUTPUTS = Need(
    "--head categorical or quantile, or implicit_quantile",
    lambda s: s.nb_atoms == 1 if s.head == "scalar" else s.head in HEADS,
)
CATEGORICAL = Need(
    "--head categorical, with --nb-atoms above 1 and without --normalize-rewards",
    lambda s: s.head == "categorical" and not s.normalize_rewards,
)
FITTED = Need(
    "--head categorical and --normalize-rewards",
    lambda s: s.head == "categorical" and s.normalize_rewards,
)
QUANTILE = Need(
    "--head quantile or implicit_quantile", lambda s: s.head in ("quantile", "implicit_quantile")
)
IMPLICIT = Need("--head implicit_quantile", lambda s: s.head == "implicit_quantile")
SCALAR = Need("--head scalar", lambda s: s.head == "scalar")
DUELING = Need("--dueling", lambda s: s.dueling)
BUILT_IN_LOSS = Need("the built-in loss, not --loss", lambda s: not s.loss)
Q_LEARNING = Need("neither --munchausen nor --loss", lambda s: not (s.munchausen or s.loss))
NO_MUNCHAUSEN = Need("training without --munchausen", lambda s: not s.munchausen)
MUNCHAUSEN = Need("--munchausen", lambda s: s.munchausen)
TARGET_COPIES = Need("training without --target-tau", lambda s: not s.target_tau)
CQL = Need("--cql", lambda s: s.cql)
CONVOLUTIONS = Need(
    "images and a built-in --torso other than mlp, grid or board",
    lambda s: s.torso not in ("mlp", *GRID_TORSOS) and not s.network and len(s.spec.inputs) == 1,
)
DENSE_AND_ADAM = Need(
    "the built-in optimizer, and a built-in network and head without convolutions",
    lambda s: (
        BUILT_IN_OPTIMIZER.is_met(s) and s.torso == "mlp" and not (s.network or s.has_own_head)
    ),
)
BUILT_IN_EXPLORER = Need(
    "training without --offline or --explorer", lambda s: not (s.offline or s.explorer)
)
EPSILON = Need(
    "training without --offline, --explorer or --boltzmann",
    lambda s: not (s.offline or s.explorer or s.boltzmann),
)
PARAM_NOISE = Need("--param-noise", lambda s: s.param_noise)

heads = group("Head")
exploring = group("Exploration")


def _default_vmax(settings: "DQNSettings") -> float:
    return 10.0 if settings.clip_rewards else round(1 / max(1 - settings.gamma, 1e-3), 6)


def _normalizes_rewards(s: "DQNSettings") -> bool:
    """A support is fitted to the returns, unless it is given or they are Atari's clipped ones."""
    if s.has_own_head or s.was_set("vmin", "vmax"):
        return False
    if s.head == "categorical":
        return not (s.is_emulator and s.clip_rewards)
    return s.recipe == "task" and not s.clip_rewards


class DQNSettings(NoveltySettings, OffPolicySettings):
    progress_metrics = ("exploration", "temperature", "loss", "max_priority")
    action_kinds = ("discrete", "multi_discrete")
    recipes = {"task": recipes.TASK, "pixels": recipes.PIXELS, "ram": recipes.RAM}

    normalize_rewards = override(
        _normalizes_rewards,
        help="Learn values in a unit that follows the returns. The model gives them in the "
        "environment's own units. Default: on beyond Atari without a preset, and for a categorical "
        "head whose support is neither given nor for Atari's clipped rewards.",
    )
    head: str = heads(
        "categorical",
        "What is predicted for each action; or a Head of your own, as module:name.",
        choices=HEADS,
        part="kerasrl.agents.dqn.heads:Head",
        fit=lambda s, head: "scalar" if head == "categorical" and s.nb_atoms == 1 else head,
    )
    nb_atoms: int = heads(
        51,
        "Atoms of a categorical head, quantiles of a quantile head, or fractions of an implicit "
        "one. 1 atom is plain DQN.",
        minimum=1,
        maximum=2048,
        needs=MANY_OUTPUTS,
    )
    vmin: float = heads(
        lambda s: -_default_vmax(s),
        "Lowest atom of a fixed support. Default: -10 with clipped rewards, else -1 / (1 - gamma).",
        needs=CATEGORICAL,
    )
    vmax: float = heads(
        _default_vmax,
        "Highest atom of a fixed support. Default: 10 with clipped rewards, else 1 / (1 - gamma).",
        needs=CATEGORICAL,
    )
    tail_atoms: int = heads(
        lambda s: s.nb_atoms // 10,
        "Of a fitted support, the atoms at each end that reach far beyond ordinary returns. "
        "Default: a tenth of all.",
        minimum=0,
        needs=FITTED,
        otherwise=0,
    )
    categorical_loss: str = heads(
        "kl",
        "The two have one gradient, and differ as priorities: cross_entropy never falls to 0.",
        choices=("kl", "cross_entropy"),
        needs=CATEGORICAL,
    )
    acting_fractions: int = heads(
        0,
        "Act in training on this many random fractions, which must divide --nb-atoms; 0 for all "
        "of them, evenly spaced.",
        minimum=0,
        needs=IMPLICIT,
        otherwise=0,
        fit=lambda s, count: count if "acting_fractions" in s.given else min(count, s.nb_atoms),
    )
    kappa: float = heads(
        1.0, "Where the quantile loss turns from squared to linear.", minimum=0, needs=QUANTILE
    )
    td_loss: str = heads(
        "huber", "The loss of the TD error.", choices=("huber", "squared"), needs=SCALAR
    )
    dueling: bool = heads(False, "Predict a state's value and the actions' advantages apart.")
    shared_streams: bool = heads(
        False, "The two dueling streams share the last dense layer, which is faster.", needs=DUELING
    )
    weight_init: str | None = group("Network")(
        None,
        "How built-in layers start. fan_in is uniform within 1 / sqrt(fan in), biases included. "
        "variance_scaling is uniform by fan-in with scale 1 / sqrt(3), as in Dopamine. "
        "Default: glorot, or fan_in with --noisy.",
        choices=typing.get_args(Initialization),
    )

    lr: Schedule | None = learning_rate(2.5e-4)
    adam_epsilon: float = learning(
        lambda s: 0.01 / s.batch_size,
        "Adam's epsilon. Default: 0.01 / batch size.",
        above=0,
        needs=BUILT_IN_OPTIMIZER,
    )
    adam_style: str = learning(
        "keras",
        "keras adds epsilon before the bias correction, and torch after it, as Optax does too.",
        choices=("keras", "torch"),
        needs=BUILT_IN_OPTIMIZER,
    )
    weight_decay: float = learning(
        0.0,
        "As in AdamW: each update shrinks the weights, but not the biases, by this times the rate.",
        minimum=0,
        maximum=10,
        needs=BUILT_IN_OPTIMIZER,
        otherwise=0.0,
    )
    input_lasso: float = learning(
        0.0,
        "A group lasso: each update takes this times the rate from the size of each input's "
        "weights, which silences inputs that do not matter, such as a clock.",
        minimum=0,
        maximum=1,
        needs=DENSE_AND_ADAM,
        otherwise=0.0,
    )
    max_grad_norm: float = learning(10.0, "Limit on the gradient's norm; 0 for none.", minimum=0)
    overlap: bool = learning(
        lambda s: s.is_atari,
        "Play on while each gradient is computed, with weights that are one update behind. "
        "Default: on for Atari.",
        needs=ONLINE,
        otherwise=False,
        may_change=True,
    )
    target_update_freq: int = learning(
        lambda s: 10_000 if s.is_atari else 500,
        "Steps between copies to the target network. Default: 10,000 for Atari, else 500.",
        minimum=1,
        needs=TARGET_COPIES,
    )
    target_tau: float = learning(
        0.0,
        "After each update, move the target network this fraction of the way to the online one, "
        "in place of copying it; 0 for copies.",
        minimum=0,
        maximum=1,
    )
    loss: str | None = learning(
        None, "A Loss of your own, as module:name.", part="kerasrl.agents.dqn.losses:Loss"
    )
    double_q: bool = learning(
        True, "The online network picks the next action; the target rates it.", needs=Q_LEARNING
    )
    munchausen: bool = learning(
        False,
        "Bootstrap from a softmax policy, and add its scaled log-probability to each reward.",
        needs=BUILT_IN_LOSS,
        otherwise=False,
    )
    munchausen_tau: float = learning(0.03, "That policy's temperature.", above=0, needs=MUNCHAUSEN)
    munchausen_alpha: float = learning(
        0.9, "Weight of the log-probability.", minimum=0, maximum=1, needs=MUNCHAUSEN
    )
    advantage_learning: float = learning(
        0.0,
        "Lower each target by this fraction of how far its action falls short of the best. That "
        "keeps the best action's value and widens its lead.",
        minimum=0,
        maximum=0.99,
        needs=NO_MUNCHAUSEN,
        otherwise=0.0,
    )
    random_shift: Schedule = learning(
        0,
        "Move each image that is trained on by up to this many pixels along each axis, so that "
        "what is learned in one place holds nearby. A schedule's values are rounded.",
        minimum=0,
        needs=CONVOLUTIONS,
        otherwise=0,
    )
    average_updates: int = learning(
        0,
        "The policy that is evaluated and saved is a moving average of the weights over about this "
        "many updates; 0 for the latest weights.",
        minimum=0,
    )
    cql: bool = learning(False, "Push down the values of actions that the data did not take.")
    cql_weight: float = learning(1.0, "Weight of that penalty.", minimum=0, needs=CQL)

    explorer: str | None = exploring(
        None,
        "An Explorer of your own, as module:name.",
        part="kerasrl.agents.dqn.explorers:Explorer",
        needs=ONLINE,
    )
    exploration: Schedule = exploring(
        lambda s: 0 if s.noisy else "0:1,2%:0.1,20%:0.01",
        "Schedule of epsilon. Default: 0:1,2%:0.1,20%:0.01, or 0 with --noisy.",
        minimum=0,
        maximum=1,
        needs=EPSILON,
    )
    exploration_repeats: int = exploring(
        1,
        "Most steps that a random action is held for. It is held for n steps with a chance in "
        "proportion to 1 / n^2.",
        minimum=1,
        maximum=100_000,
        needs=EPSILON,
    )
    boltzmann: Schedule | None = exploring(
        None,
        "In place of epsilon, sample actions from the softmax of the Q-values at this temperature, "
        "or a schedule of it. With --normalize-rewards, 1 is a tenth of an ordinary return.",
        above=0,
        needs=BUILT_IN_EXPLORER,
    )
    noisy: bool = exploring(False, "Explore by learned noise on the dense layers' weights.")
    param_noise: bool = exploring(
        False,
        "Explore with a perturbed copy of the network, about as far off as epsilon would be.",
        needs=EPSILON,
        otherwise=False,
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

    def check(self) -> None:
        super().check()
        if self.vmin >= self.vmax and "vmin" not in self.unmet_needs():
            raise InputError(f"--vmin ({self.vmin:g}) must be below --vmax ({self.vmax:g}).")
        if self.spec.actions.kind == "multi_discrete" and self.spec.actions.n > MAX_ACTIONS:
            raise InputError(
                f"DQN rates at most {MAX_ACTIONS:,} choices, summed over the parts of an action, "
                f"and {self.env} has {self.spec.actions.n:,}. Use ppo."
            )
        if self.acting_fractions and self.nb_atoms % self.acting_fractions:
            raise InputError(
                f"--acting-fractions ({self.acting_fractions}) must divide --nb-atoms "
                f"({self.nb_atoms}), or be 0."
            )
        if self.tail_atoms and 2 * self.tail_atoms > self.nb_atoms - 2:
            raise InputError(
                f"--tail-atoms ({self.tail_atoms}) must leave at least 2 of --nb-atoms "
                f"({self.nb_atoms}) between the two tails."
            )
        if self.noisy and self.param_noise:
            raise InputError("--noisy and --param-noise both perturb the weights. Choose one.")
        shift = max(self.random_shift.extremes())
        if shift and shift >= (side := self.spec.smallest_image_side):
            raise InputError(
                f"--random-shift ({shift:g}) must be less than the {side} pixels of an "
                "image's side."
            )

    @property
    def has_own_head(self) -> bool:
        return self.head not in HEADS

    @property
    def target_copy_period(self) -> int:
        """The steps between copies to the target network; 0 if it moves at each update instead."""
        return 0 if self.target_tau else self.target_update_freq

    @property
    def may_outgrow_support(self) -> bool:
        """Whether the support is fixed, and is not the usual one for clipped rewards."""
        is_usual = self.clip_rewards and not {"vmin", "vmax"} & {*self.given}
        return CATEGORICAL.is_met(self) and not is_usual

    def variants(self) -> list[str]:
        return [self.head, *super().variants()]
