"""What the wrappers around a user's environment mean for a run."""

import contextlib
import copy
import numbers
import sys
from collections.abc import Iterator
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from kerasrl.envs.factory import Env

# Each passes an action on once and unchanged.
_TRANSPARENT = (
    gym.ObservationWrapper,
    gym.RewardWrapper,
    wrappers.FrameStackObservation,
    wrappers.NormalizeReward,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.TimeLimit,
)
_WARNINGS = {
    wrappers.NormalizeObservation: (
        "NormalizeObservation keeps its statistics outside the model, so checkpoints and saved "
        "models lack them, and the policy plays well only on observations that are normalised as "
        "in training. Drop the wrapper: normalize_observations does the same, and is saved."
    ),
    wrappers.NormalizeReward: (
        "NormalizeReward scales rewards by statistics that each copy of the environment gathers "
        "for itself, so scores are not the task's own and differ between training and evaluation."
    ),
}


def wrapper_chain(env: Env) -> list[Env]:
    """Returns the wrappers from the outermost inwards, and then the environment itself."""
    return [env, *wrapper_chain(env.env)] if isinstance(env, gym.Wrapper) else [env]


def is_emulator(env: Env) -> bool:
    return isinstance(env.unwrapped, ale_py.AtariEnv)


def wrapper_warnings(env: Env) -> list[str]:
    layers = wrapper_chain(env)
    return [text for kind, text in _WARNINGS.items() if any(isinstance(x, kind) for x in layers)]


def stack_size_of(env: Env) -> int | None:
    """Returns the frames that the outermost wrapper stacks, if it does so just as kerasrl does."""
    if isinstance(env, wrappers.FrameStackObservation) and env.padding_type == "reset":
        return env.stack_size if env.stack_size > 1 else None
    return None


def frame_protocol(env: Env) -> dict[str, Any]:
    """Returns `frame_skip`, `sticky_actions` and `screen_size`. What cannot be told is None."""
    *around, base = wrapper_chain(env)
    skip: int | None = 1
    sticky: float | None = 0.0
    screen_size = None
    if isinstance(base, ale_py.AtariEnv):
        skip = base._frameskip if isinstance(base._frameskip, int) else None
        sticky = round(base.ale.getFloat("repeat_action_probability"), 6)
    for layer in around:
        if isinstance(layer, wrappers.AtariPreprocessing):
            skip = skip and skip * layer.frame_skip
            width, height = layer.screen_size
            screen_size = width if width == height else None
        elif not isinstance(layer, _TRANSPARENT):
            skip = sticky = None
    return {"screen_size": screen_size, "frame_skip": skip, "sticky_actions": sticky}


@contextlib.contextmanager
def time_limit_lifted(env: Env, steps: int) -> Iterator[None]:
    """Switches off each `TimeLimit` that would end an episode before `steps`."""
    limits = {
        layer: layer._max_episode_steps
        for layer in wrapper_chain(env)
        if isinstance(layer, wrappers.TimeLimit) and layer._max_episode_steps < steps
    }
    for layer in limits:
        layer._max_episode_steps = sys.maxsize
    try:
        yield
    finally:
        for layer, limit in limits.items():
            layer._max_episode_steps = limit


def observation_statistics(env: Env) -> list[tuple[str, dict[str, Any]]]:
    """Returns the name of each observation wrapper, with the numbers that it has gathered."""
    return [
        (type(layer).__qualname__, {name: x for name, x in vars(layer).items() if _is_numeric(x)})
        for layer in wrapper_chain(env)
        if isinstance(layer, gym.ObservationWrapper)
    ]


def set_observation_statistics(env: Env, statistics: list[tuple[str, dict[str, Any]]]) -> None:
    """Gives the observation wrappers another environment's numbers, and freezes them.

    A policy is then evaluated on observations that are scaled as in its training.
    """
    layers = [layer for layer in wrapper_chain(env) if isinstance(layer, gym.ObservationWrapper)]
    for layer, (name, gathered) in zip(layers, statistics, strict=False):
        if type(layer).__qualname__ == name:
            vars(layer).update(copy.deepcopy(gathered))
        if isinstance(layer, wrappers.NormalizeObservation):
            layer.update_running_mean = False


def _is_numeric(value: Any) -> bool:
    """Returns whether it is a number, an array, or an object of those, like a running mean."""
    parts = list(getattr(value, "__dict__", {}).values()) or [value]
    is_plain = not isinstance(value, gym.Env)
    return is_plain and all(isinstance(part, numbers.Number | np.ndarray) for part in parts)
