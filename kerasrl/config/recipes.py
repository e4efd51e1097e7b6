"""What the agents' default recipes share. A recipe holds the defaults of a run without a preset.

They follow from the spaces and the budget, never from a name. Explicit settings override them.
"""

from typing import Any

from kerasrl.config.network import TORSOS

MAX_EVALUATION_ENVS = 16


def has_images(s: Any) -> bool:
    return bool(s.input_spec.smallest_image_side)


def hidden_sizes(*sizes: int) -> Any:
    """Returns a default of `sizes` for vectors, and of the torso's own for images."""
    return lambda s: () if s.network else sizes if s.torso == "mlp" else TORSOS[s.torso].hidden


def _torso(s: Any) -> str:
    if side := s.spec.smallest_image_side:
        return "nature" if side >= 36 else "small"
    if s.network or not s.spec.has_grid:
        return "mlp"
    return "board" if s.is_game else "grid"


def _evaluation_envs(s: Any) -> int:
    return 0 if s.was_set("eval_env") else int(min(s.eval_episodes, MAX_EVALUATION_ENVS))


def envs_or_one(count: int) -> Any:
    """Returns a default of `count` environments, or of one if there cannot be so many."""
    return lambda s: count if s.can_copy_env(count + _evaluation_envs(s)) else 1


def tenth_of_run(s: Any, least: int) -> int:
    return int(max(s.num_steps // 10, least))


COMMON: dict[str, Any] = {
    "num_steps": 100_000,
    # An estimate from logs takes far longer than a few episodes.
    "eval_freq": lambda s: tenth_of_run(s, 5_000) if s.has_env else -(-s.num_steps // 2),
    "save_freq": lambda s: tenth_of_run(s, 5_000),
    "torso": _torso,
}
