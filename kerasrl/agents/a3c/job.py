"""All that a worker needs from its parent, including what the user's program has registered."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import ale_py  # noqa: F401 - its ids are registered before the parent's are added
import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from kerasrl.config.actor_critic import A3CSettings
from kerasrl.envs.factory import EnvFactory
from kerasrl.errors import InputError, reason_of

if TYPE_CHECKING:
    import keras


class Job:
    """The user's objects travel as bytes, to be unpacked once the worker has set TensorFlow up.

    A worker never runs the user's script, so classes from that script travel by value.
    """

    def __init__(
        self, settings: A3CSettings, env_factory: EnvFactory, torso: "keras.Model | None"
    ) -> None:
        self.settings = settings.only(A3CSettings)
        self._env_specs = _packed_one_by_one(
            {name: _without_main(spec) for name, spec in gym.registry.items()}
        )
        try:
            self._env_factory = cloudpickle.dumps(env_factory)
        except Exception as error:
            raise InputError(
                f"The environment cannot be sent to a worker process ({reason_of(error)}). Pass "
                "its name, or a function that makes it."
            ) from error
        self._torso = _described(torso) if torso else None

    def unpack(self) -> "tuple[EnvFactory, keras.Model | None]":
        import keras

        gym.registry.update(_unpacked_one_by_one(self._env_specs))
        env_factory = cloudpickle.loads(self._env_factory)
        if self._torso is None:
            return env_factory, None
        description, custom_objects = self._torso
        # Safe mode guards against strangers' files. This description is the parent's own.
        return env_factory, keras.saving.deserialize_keras_object(
            description, _unpacked_one_by_one(custom_objects), safe_mode=False
        )


def _described(torso: "keras.Model") -> tuple[dict[str, Any], dict[str, bytes]]:
    import keras

    from kerasrl.networks.network import all_layers

    classes = {type(layer) for layer in (torso, *all_layers(torso))}
    own = {kind.__name__: kind for kind in classes if not kind.__module__.startswith("keras.")}
    try:
        description = keras.saving.serialize_keras_object(torso)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise InputError(
            f"The network cannot be sent to a worker process ({reason_of(error)}). Give its "
            "layers a get_config()."
        ) from error
    return description, _packed_one_by_one(own | keras.saving.get_custom_objects())


def _without_main(spec: EnvSpec) -> EnvSpec:
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        with contextlib.suppress(AttributeError):
            creator: Any = load_env_creator(spec.entry_point)
            return dataclasses.replace(spec, entry_point=creator)
    return spec


def _packed_one_by_one(registry: Mapping[str, Any]) -> dict[str, bytes]:
    """Pickles each entry.

    An entry that cannot travel is left out, since the run most likely does not use it.
    """
    packed = {}
    for name, entry in registry.items():
        with contextlib.suppress(Exception):
            packed[name] = cloudpickle.dumps(entry)
    return packed


def _unpacked_one_by_one(packed: Mapping[str, bytes]) -> dict[str, Any]:
    registry = {}
    for name, data in packed.items():
        with contextlib.suppress(Exception):
            registry[name] = cloudpickle.loads(data)
    return registry
