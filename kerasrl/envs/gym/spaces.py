"""Turns Gymnasium's spaces into specs."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from kerasrl.actions import Actions, BoxActions, DiscreteActions, MultiDiscreteActions
from kerasrl.errors import InputError
from kerasrl.specs import MASK, OBSERVATION, EnvSpec

SMALLEST_IMAGE_SIDE = 20
Path = tuple[str | int, ...]


def has_mask_key(space: object) -> bool:
    return isinstance(space, spaces.Dict) and MASK in space.spaces


def spec_of(env: Any, name: str, frame_stack: int, masked: bool = False) -> EnvSpec:
    for attribute in ("observation_space", "action_space"):
        if not isinstance(getattr(env, attribute, None), spaces.Space):
            raise InputError(f"{name} has no {attribute}. Set it to one of gymnasium.spaces.")
    actions, stack = _actions_of(env.action_space, name), frame_stack if frame_stack > 1 else 0
    fields: dict[str, EnvSpec] = {}
    for path, space in _leaves(env.observation_space, ()):
        if masked and path == (MASK,):
            continue
        if (key := _name_of(path)) in fields:
            raise InputError(
                f"Two parts of {name}'s observation would both be called {key}. Rename one."
            )
        fields[key] = _array_spec(space, name, path, actions, stack)
    if not fields:
        raise InputError(f"{name}'s observation space is empty.")
    if masked and isinstance(actions, BoxActions):
        raise InputError(
            f"{name} has continuous actions, which cannot be masked. Add --no-action-masks."
        )
    if masked:
        path = (MASK,) if has_mask_key(env.observation_space) else ()
        fields[MASK] = EnvSpec("vector", (actions.n,), "bool", actions, stack, path=path)
    if [field.path for field in fields.values()] == [()]:
        return fields[OBSERVATION]
    dtype = np.dtype([(key, field.dtype, field.frame_shape) for key, field in fields.items()])
    return EnvSpec("record", (), dtype, actions, stack, fields=tuple(fields.items()))


def _actions_of(space: spaces.Space[Any], name: str) -> Actions:
    if isinstance(space, spaces.Discrete):
        return DiscreteActions(int(space.n), int(space.start))
    if not isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary | spaces.Box):
        raise InputError(
            f"{name} has {type(space).__name__} actions, and kerasrl takes Discrete, "
            "MultiDiscrete, MultiBinary and Box ones. Convert them with "
            "gymnasium.wrappers.TransformAction."
        )
    layout = (tuple(map(int, space.shape)), np.dtype(space.dtype).name)
    size = math.prod(layout[0])
    if not size:
        raise InputError(f"{name}'s action space is empty.")
    if isinstance(space, spaces.MultiBinary):
        return MultiDiscreteActions((2,) * size, (0,) * size, *layout)
    if isinstance(space, spaces.MultiDiscrete):
        return MultiDiscreteActions(_flat(space.nvec), _flat(space.start), *layout)
    return BoxActions(_flat(space.low), _flat(space.high), *layout)


def _leaves(space: spaces.Space[Any], path: Path) -> Iterator[tuple[Path, spaces.Space[Any]]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, part in parts:
            yield from _leaves(part, (*path, key))
    else:
        yield path, space


def _name_of(path: Path) -> str:
    """Returns a name that TensorFlow takes for an input."""
    name = re.sub(r"\W", "_", "_".join(map(str, path)), flags=re.ASCII)
    is_usable = name[:1].isalpha() and name != MASK
    return name if is_usable else f"{OBSERVATION}_{name}".rstrip("_")


def _array_spec(
    space: spaces.Space[Any], name: str, path: Path, actions: Actions, stack: int
) -> EnvSpec:
    if isinstance(space, spaces.Discrete):
        states = range(int(space.start), int(space.start + space.n))
        return EnvSpec("discrete", (), "int64", actions, stack, states, path=path)
    where = "".join(f"[{key!r}]" for key in path)
    if not isinstance(space, spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete):
        raise InputError(
            f"{name}'s observation{where} is a {type(space).__name__}, and kerasrl needs arrays "
            "of a fixed shape. Drop or convert it, with gymnasium.wrappers.FilterObservation or "
            "TransformObservation."
        )
    if 0 in (shape := tuple(map(int, space.shape))):
        raise InputError(f"{name}'s observation{where} is empty: it has the shape {shape}.")
    categories: tuple[range, ...] = ()
    if isinstance(space, spaces.MultiDiscrete):
        categories = tuple(map(range, _flat(space.start), _flat(space.start + space.nvec)))
    is_image = len(shape) in (2, 3) and sorted(shape)[-2] >= SMALLEST_IMAGE_SIDE
    dtype = np.dtype(space.dtype).name
    return EnvSpec(
        "image" if is_image else "vector",
        shape,
        dtype,
        actions,
        stack,
        categories=categories,
        path=path,
    )


def _flat(array: np.ndarray) -> tuple[Any, ...]:
    return tuple(array.ravel().tolist())
