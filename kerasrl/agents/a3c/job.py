"""All that a worker needs from its parent, including what the user's program has registered."""

from typing import TYPE_CHECKING, Any

from kerasrl.config.actor_critic import A3CSettings
from kerasrl.envs.factory import EnvFactory
from kerasrl.envs.transport import Parcel, packed_one_by_one, unpacked_one_by_one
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
        self._env_factory = Parcel(env_factory)
        self._torso = _described(torso) if torso else None

    def unpack(self) -> "tuple[EnvFactory, keras.Model | None]":
        import keras

        env_factory = self._env_factory.open()
        if self._torso is None:
            return env_factory, None
        description, custom_objects = self._torso
        # Safe mode guards against strangers' files. This description is the parent's own.
        return env_factory, keras.saving.deserialize_keras_object(
            description, unpacked_one_by_one(custom_objects), safe_mode=False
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
    return description, packed_one_by_one(own | keras.saving.get_custom_objects())
