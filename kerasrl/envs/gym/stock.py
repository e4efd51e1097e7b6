"""Tells whether an environment is just what `gym.make` of its id gives, so that the id names it."""

import contextlib
import functools
from typing import Any

import cloudpickle
import gymnasium as gym

from kerasrl.envs.atari.names import is_atari_id
from kerasrl.envs.factory import Env
from kerasrl.envs.gym.wrappers import is_gymnasiums_own, own_time_limit

_PLAYED_STEPS = 200
# They say how it is shown or was made, and not how it plays.
_IRRELEVANT = ("render_mode", "mujoco_renderer", "metadata", "spec", "_ezpickle_kwargs")


def is_as_registered(env: Env) -> bool:
    """Only Gymnasium's own can be told: making another to compare with may start a machine."""
    registered = gym.registry.get(env.spec.id) if env.spec else None
    if not (env.spec and registered and is_gymnasiums_own(env)) or is_atari_id(registered.id):
        return False
    arguments = {key: value for key, value in env.spec.kwargs.items() if key != "render_mode"}
    if (repr(arguments), own_time_limit(env)) != (
        repr(registered.kwargs),
        registered.max_episode_steps,
    ):
        return False
    constants, names = _attributes_of_stock(registered.id)
    base = env.unwrapped
    has_overrides = any(hasattr(type(base), name) for name in vars(base).keys() - names)
    return not has_overrides and all(
        _comparable(vars(base).get(name)) == value for name, value in constants.items()
    )


@functools.cache
def _attributes_of_stock(name: str) -> tuple[dict[str, Any], set[str]]:
    """Returns the attributes that play leaves as they are, and the names of all."""
    with contextlib.closing(gym.make(name).unwrapped) as env:
        at_first = {k: _comparable(x) for k, x in vars(env).items() if k not in _IRRELEVANT}
        env.reset(seed=0)
        env.action_space.seed(0)
        for _ in range(_PLAYED_STEPS):
            if any(env.step(env.action_space.sample())[2:4]):
                break
        constants = {k: x for k, x in at_first.items() if x and x == _comparable(vars(env)[k])}
        return constants, {*vars(env), *_IRRELEVANT}


def _comparable(value: Any) -> Any:
    """Returns None for what says nothing, such as a handle on a simulator or a window."""
    if value is None or isinstance(value, gym.Space):  # a space's bytes hold its random stream
        return None if value is None else repr(value)
    with contextlib.suppress(Exception):
        return cloudpickle.dumps(value)
    return None
