"""DQN's defaults without a preset: for Atari's pixels, for its RAM, and for any other task."""

from typing import Any

from kerasrl.agents.common.off_policy.settings import (
    OFF_POLICY,
    batch_within_replay,
)
from kerasrl.config.recipes import (
    envs_or_one,
    hidden_sizes,
    tenth_of_run,
)
from kerasrl.core.startup import bfloat16_is_faster


def _has_pixels(s: Any) -> bool:
    """A small grid is convolved too, but learns far faster with a vector's batch and rate."""
    return bool(s.spec.smallest_image_side)


def _multi_step(steps: int) -> Any:
    """Longer returns follow the policy that played, which may be far from the one being learned."""
    return lambda s: 1 if s.offline or s.hindsight or s.is_game else steps


def _input_scaling(kind: str) -> Any:
    return lambda s: kind if s.is_atari and not s.was_on("normalize_observations") else "unit"


def _exploration(points: str) -> Any:
    """Noisy layers explore by themselves, and a policy that is shown the way needs less of it."""
    return lambda s: 0 if s.noisy else f"0:{0.2 if s.init_from or s.demonstrations else 1},{points}"


def _task_exploration(s: Any) -> Any:
    """A game's opponents are the policy itself, which must know even the lines that it shuns."""
    later = "20%:0.3,100%:0.15" if s.is_game else f"{2000 if s.novelty else '20%'}:0.05,100%:0.01"
    return _exploration(later)(s)


def _in_game(value: float, otherwise: float) -> Any:
    return lambda s: value if s.is_game and not (s.offline or s.loss) else otherwise


def _support(low: float, high: float) -> dict[str, Any]:
    """Games that pay at most steps have clipped returns far above Pong's."""
    return {
        "vmin": lambda s: low if s.clip_rewards else -100,
        "vmax": lambda s: high if s.clip_rewards else 100,
    }


TASK = OFF_POLICY | {
    "num_envs": envs_or_one(8),
    "hidden": hidden_sizes(128, 128),
    "layer_norm": True,
    "dueling": True,
    "shared_streams": lambda s: s.dueling,
    "td_loss": "squared",  # the Huber loss would make light of rare stakes
    "multi_step": _multi_step(3),
    "batch_size": lambda s: min(32 if _has_pixels(s) else 128, s.replay_buffer_size),
    "learning_freq": 8,
    "lr": lambda s: [[0, 3e-4 if _has_pixels(s) else 1e-3], ["100%", 5e-5]],
    "adam_epsilon": 1e-6,
    "target_update_freq": lambda s: min(400, tenth_of_run(s, 1)),
    "exploration": _task_exploration,
    "exploration_repeats": lambda s: 1 if s.is_game else 100,
    "average_updates": 200,
    "cql": lambda s: bool(s.offline),
    "eval_epsilon": 0,
    # Positions seldom repeat, and a network that learns its replay by heart misses plain wins.
    "weight_decay": _in_game(0.4, 0),
    "gamma": _in_game(0.97, 0.99),
    "advantage_learning": _in_game(0.5, 0),
}

# Its schedules are in steps, so a short run is the start of a long one.
ATARI: dict[str, Any] = {
    "num_envs": 16,
    "save_freq": 50_000,
    "first_eval": lambda s: 0 if s.was_set("eval_freq") else 25_000,
    "learning_starts": lambda s: min(3_000, s.num_steps // 10),
    "learning_freq": 16,
    "advantage_learning": lambda s: 0 if s.loss or s.offline else 0.7,
    "cql": lambda s: bool(s.offline),
    "adam_epsilon": 1e-5,
    "target_update_freq": 1_000,
    "exploration_repeats": 10,
}

PIXELS = ATARI | {
    **_support(-5, 15),
    "multi_step_schedule": lambda s: (
        None if s.offline or s.was_set("multi_step") else "75000:7,400000:5,1500000:3"
    ),
    "exploration": _exploration("25000:0.01,200000:0.01,400000:0.003"),
    "average_updates": 3_000,
    "input_scaling": _input_scaling("motion"),
    "mixed_precision": lambda s: bfloat16_is_faster() and not s.was_on("reuse_patches"),
    "batch_size": batch_within_replay(32),
    "learning_freq": 8,
    "lr": [[100_000, 5e-4], [500_000, 1e-4], [2_000_000, 5e-5]],
}

RAM = ATARI | {
    **_support(-3, 12),
    "gamma": 0.98,
    "multi_step": _multi_step(5),
    "exploration": _exploration("25000:0.01,100000:0.01,300000:0.002"),
    "replay_buffer_size": 300_000,
    "average_updates": 1_000,
    "input_scaling": _input_scaling("bytes"),
    # Else the network learns its replay by heart, from the game's clocks and scores.
    "input_lasso": 0.04,
    "weight_decay": 0.03,
    "prioritized": lambda s: not s.offline,
    "prioritized_alpha": 0.5,
    "layer_norm": True,
    "dueling": True,
    "shared_streams": lambda s: s.dueling,
    "batch_size": batch_within_replay(128),
    "lr": [[200_000, 1e-3], [1_000_000, 1e-4]],
}
