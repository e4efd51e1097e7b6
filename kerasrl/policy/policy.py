"""A Keras model that chooses actions, with what is needed to use it."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kerasrl import atomic
from kerasrl.compute.graphs import compiled
from kerasrl.envs.factory import EnvFactory
from kerasrl.errors import InputError
from kerasrl.policy.export import export_saved_model
from kerasrl.policy.metadata import (
    FORMAT_VERSION,
    INFO_FILE,
    is_policy_file,
    require_free_for_export,
)
from kerasrl.specs import cast_without_loss


class Policy:
    """What `learn()` and `kerasrl.load()` return.

    Attributes:
        model: A Keras model from `{"observation": batch}` to a dict with `action` and the values
            behind it. A recurrent one also takes and returns `state`.
        info: The contents of `policy.json`.
    """

    def __init__(self, model: keras.Model, info: dict[str, Any]) -> None:
        self.model, self.info = model, info
        self._predict = compiled(self._forward, xla=True)
        self._state: np.ndarray | None = None

    def act(self, observation: Any) -> Any:
        """Returns the best action: an int for one observation, an array for a batch.

        A recurrent policy remembers what it has seen until `reset()`.
        """
        is_single = np.shape(observation) == tuple(self.info["observation_shape"])
        outputs = self.predict(
            np.asarray(observation)[None] if is_single else observation, self._state
        )
        self._state = outputs.get("state")
        return int(outputs["action"][0]) if is_single else outputs["action"]

    def reset(self) -> None:
        """Forgets the episode so far. Call it when an episode starts; it matters if recurrent."""
        self._state = None

    def predict(self, observations: Any, state: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Returns all the outputs for a batch, named as in the SavedModel."""
        batch = self._checked(np.asarray(observations))
        inputs = [batch]
        if size := self.info["state_size"]:
            inputs.append(np.asarray(np.zeros((len(batch), size)) if state is None else state, "f"))
            if inputs[1].shape != (len(batch), size):
                raise InputError(
                    f"The state has shape {inputs[1].shape}, but this batch needs "
                    f"{(len(batch), size)}. Call reset() when the batch changes."
                )
        constants = {name: np.array(c, np.float32) for name, c in self.info["constants"].items()}
        return {**self._predict(*inputs), **constants}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a `.keras` file that both `kerasrl.load` and Keras itself can read.

        An earlier policy is replaced, and any other file refused.
        """
        path = Path(path).expanduser()
        if path.suffix != ".keras":
            raise InputError(f"{path} must end in .keras. For a SavedModel, use export().")
        atomic.require_replaceable(path, is_policy_file, "choose another name")
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic.replacing(path) as partial:
            self.model.save(partial)
            with zipfile.ZipFile(partial, "a") as archive:
                archive.writestr(INFO_FILE, json.dumps(self.info, indent=2))

    def export(self, directory: str | os.PathLike[str]) -> None:
        """Writes a SavedModel that needs only TensorFlow. An earlier export is replaced."""
        directory = Path(directory).expanduser()
        require_free_for_export(directory)
        export_saved_model(self.model, self.info, directory)

    def _forward(self, *inputs: Any) -> Any:
        return self.model(dict(zip(("observation", "state"), inputs, strict=False)), training=False)

    def _checked(self, batch: np.ndarray) -> np.ndarray:
        shape, dtype = tuple(self.info["observation_shape"]), self.info["observation_dtype"]
        if batch.shape == shape:
            raise InputError(
                f"predict() takes a batch, and this is one observation of shape {shape}. Pass "
                "[observation], or call act(observation)."
            )
        if batch.ndim != len(shape) + 1 or batch.shape[1:] != shape:
            raise InputError(f"Expected observations of shape {shape}, got an array {batch.shape}.")
        if batch.dtype.kind == "f" and np.dtype(dtype).kind != "f":
            raise InputError(f"Expected {dtype} observations, unscaled, but got {batch.dtype}.")
        if (cast := cast_without_loss(batch, dtype)) is None:
            raise InputError(f"Expected {dtype} observations, which cannot hold these values.")
        return cast


def policy_info(agent: str, env_factory: EnvFactory, model: keras.Model) -> dict[str, Any]:
    """Returns the contents of `policy.json`, for a policy that is evaluated without randomness."""
    state = model.input.get("state")
    return {
        "format_version": FORMAT_VERSION,
        "agent": agent,
        **env_factory.protocol(),
        "observation_shape": list(env_factory.spec.shape),
        "observation_dtype": env_factory.spec.dtype,
        "state_size": 0 if state is None else state.shape[1],
        "outputs": sorted(model.output),
        "constants": {},
        "eval_epsilon": 0.0,
        "eval_sample": False,
    }
