"""PPO's settings, and its defaults beyond Atari."""

import math
from typing import Any

from kerasrl.agents.common.on_policy.settings import ACTOR_CRITIC, LSTM, ActorCriticSettings
from kerasrl.config.recipes import (
    envs_or_one,
    has_images,
)
from kerasrl.config.run import (
    BUILT_IN_OPTIMIZER,
    NoveltySettings,
    RankSettings,
    learning,
)
from kerasrl.config.setting import Need
from kerasrl.core.errors import InputError
from kerasrl.core.schedules import Schedule

MOST_MINIBATCHES = 32


def _rollout_steps(s: Any) -> int:
    """A long run can afford longer rollouts, whose updates are less noisy."""
    times = 1 if has_images(s) else min(max(s.num_steps // 125_000, 1), 4)
    return int(128 * max(times * 8 // s.num_envs, 1))


def _minibatches(s: Any) -> int:
    """Returns the most that divide a rollout, and leave 64 steps in whole sequences to each."""
    steps, length = (
        s.num_envs * s.rollout_steps,
        s.sequence_length if s.was_set("sequence_length") else 1,
    )
    size = 256 if has_images(s) else 64
    most = min(steps // size, MOST_MINIBATCHES)
    return max((n for n in range(1, most + 1) if steps % (n * length) == 0), default=1)


def _entropy_coef(s: Any) -> float:
    """A game's opponents are the policy itself, which must know even the lines that it shuns.

    A novelty bonus punishes an action that seldom shows anything new, such as opening a door, and
    the policy would drop it before finding its use.
    """
    if s.spec.actions.kind == "continuous":
        return 0
    return 0.1 if s.is_game else 0.05 if s.novelty else 0.01


def _gamma(s: Any) -> float:
    """Control has short steps and long episodes: with 0.99 a lander hovers rather than settles.

    Games are short. With 0.99 most of a return is the critic's guess at what follows a time limit,
    and the policy learns to exploit that guess.
    """
    return 0.97 if s.is_game else 0.995 if s.spec.actions.kind == "continuous" else 0.99


RECIPE = ACTOR_CRITIC | {
    "num_envs": envs_or_one(8),
    "rollout_steps": _rollout_steps,
    "minibatches": _minibatches,
    "epochs": lambda s: 4 if has_images(s) else 10,
    "lr": lambda s: [[0, 3e-4 if has_images(s) else 1e-3], ["100%", 5e-5]],
    "clip": 0.2,
    # It lets the entropy bonus prevail, which continuous actions do not have.
    "least_advantage": lambda s: [["40%", 0.3], ["70%", 0]] if s.spec.actions.choices else 0,
    "gamma": _gamma,
    "entropy_coef": _entropy_coef,
    "value_coef": 0.5,
}


class PPOSettings(NoveltySettings, RankSettings, ActorCriticSettings):
    takes_optimizer = True
    recipes = {"task": RECIPE}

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
    least_advantage: Schedule = learning(
        0.0,
        "Advantages are divided by their deviation, but by no less than this, where returns reach "
        "3. Until a reward is found they are only the critic's error, which must stay small.",
        minimum=0,
        needs=Need("--normalize-rewards", lambda s: s.normalize_rewards),
        otherwise=0.0,
    )
    adam_epsilon: float = learning(1e-5, "Adam's epsilon.", above=0, needs=BUILT_IN_OPTIMIZER)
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
