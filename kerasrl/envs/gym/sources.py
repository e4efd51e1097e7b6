"""Makes a Gymnasium environment from an id, from `module:Class`, or from a vector environment."""

import functools
import inspect
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ale_py
import gymnasium as gym

from kerasrl.envs.atari.names import all_roms, title_of
from kerasrl.envs.factory import Env
from kerasrl.errors import InputError, did_you_mean, reason_of
from kerasrl.imports import import_name, label_of, search_current_folder

_EXTRAS = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco"}


def class_named(name: str) -> Callable[..., Any] | None:
    """Returns the class or function of `module:name`, unless the module registers that id."""
    module, colon, attribute = name.partition(":")
    if not colon or not attribute.isidentifier():
        return None
    found = getattr(import_name(module, "--env"), attribute, None)
    is_registered = any(
        spec.name == attribute and not spec.namespace for spec in gym.registry.values()
    )
    return found if callable(found) and not is_registered else None


def make_registered(name: str, arguments: Mapping[str, Any], filmed: bool) -> Env:
    options = {**arguments, **({"render_mode": "rgb_array"} if filmed else {})}
    if ":" in name:
        search_current_folder()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return gym.make(name, disable_env_checker=True, **options)
    except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv):
        known = [*map(title_of, all_roms()), *gym.registry]
        also = " or a class" if ":" in name else ""
        form = f" For an id that a package registers on import, write module:{name}."
        raise InputError(
            f"--env: {name!r} is neither an Atari game nor a Gymnasium id{also}."
            + did_you_mean(name, known)
            + (form if ":" not in name and re.search(r"-v\d+$", name) else "")
        ) from None
    except (gym.error.Error, ImportError, TypeError, ValueError, KeyError) as error:
        entry_point = str(getattr(gym.registry.get(name), "entry_point", ""))
        extra = _EXTRAS.get(".".join(entry_point.partition(":")[0].split(".")[:3]))
        if extra and isinstance(error, gym.error.DependencyNotInstalled | ImportError):
            raise InputError(
                f"{name} needs the extra {extra}. In kerasrl's folder, run: "
                f'pip install ".[{extra}]"'
            ) from None
        raise InputError(f"--env: cannot make {name!r}: {reason_of(error)}.") from None


def make_with(maker: Any, arguments: Mapping[str, Any], filmed: bool) -> Any:
    if not callable(maker):
        return maker
    try:
        signature = inspect.signature(maker)
        signature.bind(**arguments)
    except TypeError as error:
        raise InputError(f"Cannot call {label_of(maker)}: {error}. Check env_kwargs.") from None
    can_film = filmed and "render_mode" in signature.parameters
    return maker(**{**arguments, **({"render_mode": "rgb_array"} if can_film else {})})


def wrapped(env: Env, wrappers: Sequence[Any]) -> Env:
    for wrapper in wrappers:
        try:
            env = wrapper(env)
        except (TypeError, ValueError, AssertionError) as error:
            raise InputError(
                f"--wrapper: {label_of(wrapper)} cannot be called with just the environment "
                f"({reason_of(error)}). Name a function that gives it its other arguments."
            ) from error
        if not isinstance(env, gym.Env):
            raise InputError(f"--wrapper: {label_of(wrapper)} returned no environment.")
    return env


def members_of(vector: Any) -> list[Any]:
    """Returns each environment of a vector environment, or a function that makes it."""
    while isinstance(vector, gym.wrappers.vector.RecordEpisodeStatistics):
        vector = vector.env
    if isinstance(vector, gym.vector.VectorWrapper):
        raise InputError(
            f"kerasrl steps a vector environment's environments itself, and so cannot apply "
            f"{type(vector).__name__}. Wrap each environment instead."
        )
    if isinstance(vector, gym.vector.SyncVectorEnv):
        return list(vector.envs)
    if isinstance(vector, gym.vector.AsyncVectorEnv):
        return list(vector.env_fns)
    if isinstance(vector, ale_py.AtariVectorEnv):
        raise InputError(
            "ALE's vector environment has no single environments to play. Pass the game's name, "
            'such as "Pong" or "ALE/Pong-v5", which plays on the same emulator, and set num_envs.'
        )
    if vector.spec is None or vector.spec.entry_point is None:
        raise InputError(
            f"{type(vector).__name__} has no single environments to play. Pass a function that "
            "makes one, and set num_envs."
        )
    own = ("num_envs", "vectorization_mode", "vector_kwargs", "wrappers")
    arguments = {key: value for key, value in vector.spec.kwargs.items() if key not in own}
    return [functools.partial(make_registered, vector.spec.id, arguments, False)] * int(
        vector.num_envs
    )
