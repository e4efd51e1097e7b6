"""Sends the means of making environments to another process, which never runs the user's script."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import ale_py  # noqa: F401 - its ids are registered before the parent's are added
import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from kerasrl.errors import InputError, reason_of


class Parcel:
    """An object as bytes, with Gymnasium's registry. Classes from a script travel by value."""

    def __init__(self, content: Any) -> None:
        self._env_specs = packed_one_by_one(
            {name: _without_main(spec) for name, spec in gym.registry.items()}
        )
        try:
            self._content = cloudpickle.dumps(content)
        except Exception as error:
            raise InputError(
                f"The environment cannot be sent to a worker process ({reason_of(error)}). Pass "
                "its name, or a function that makes it."
            ) from error

    def open(self) -> Any:
        gym.registry.update(unpacked_one_by_one(self._env_specs))
        return cloudpickle.loads(self._content)


def packed_one_by_one(registry: Mapping[str, Any]) -> dict[str, bytes]:
    """Pickles each entry.

    An entry that cannot travel is left out, since the run most likely does not use it.
    """
    packed = {}
    for name, entry in registry.items():
        with contextlib.suppress(Exception):
            packed[name] = cloudpickle.dumps(entry)
    return packed


def unpacked_one_by_one(packed: Mapping[str, bytes]) -> dict[str, Any]:
    registry = {}
    for name, data in packed.items():
        with contextlib.suppress(Exception):
            registry[name] = cloudpickle.loads(data)
    return registry


def _without_main(spec: EnvSpec) -> EnvSpec:
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        with contextlib.suppress(AttributeError):
            creator: Any = load_env_creator(spec.entry_point)
            return dataclasses.replace(spec, entry_point=creator)
    return spec
