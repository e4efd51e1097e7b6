"""A Keras model that chooses actions, with what is needed to use it."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kerasrl import atomic
from kerasrl.actions import Actions, DiscreteActions, actions_from_json, actions_to_json
from kerasrl.compute.graphs import compiled
from kerasrl.envs.factory import EnvFactory
from kerasrl.errors import InputError
from kerasrl.networks.distributions import distribution_for
from kerasrl.networks.transfer import frozen_layers
from kerasrl.networks.value_scale import LAYER_NAME
from kerasrl.policy.export import export_saved_model
from kerasrl.policy.formats import checked_format
from kerasrl.policy.inputs import checked_batch, is_single, split_observation
from kerasrl.policy.metadata import (
    FORMAT_VERSION,
    INFO_FILE,
    can_sample,
    describe_inputs,
    inputs_of,
    is_policy_file,
)
from kerasrl.policy.onnx import as_onnx
from kerasrl.policy.tflite import as_tflite
from kerasrl.specs import OBSERVATION, state_name


class Policy:
    """What `learn()` and `kerasrl.load()` return.

    Attributes:
        model: A Keras model from `{"observation": batch}` to a dict with `action` and the values
            behind it. A recurrent one also takes and returns `state`.
        rng: The generator that `act` samples from.
    """

    def __init__(self, model: keras.Model, info: dict[str, Any]) -> None:
        self.model, self._info, self._inputs = model, info, inputs_of(info)
        self.rng = np.random.default_rng()
        self.env_factory: EnvFactory | None = None  # known only in the process that trained it
        self._predict = compiled(self._forward, xla=True)
        self._state: np.ndarray | None = None

    @property
    def info(self) -> dict[str, Any]:
        """The contents of `policy.json`."""
        if unit := self._info.get("unscaled_support"):
            scale = self.model.get_layer(LAYER_NAME).kernel.numpy().item()
            self._info["constants"]["support"] = (np.array(unit, np.float32) * scale).tolist()
        if "network" in self._info:
            self._info["network"]["freeze"] = frozen_layers(self.model) or None
        return self._info

    def act(self, observation: Any, mask: Any = None, sample: bool = False) -> Any:
        """Returns the action for one observation, or an array of them for a batch.

        A recurrent policy remembers what it has seen until `reset()`.

        Args:
            observation: As the environment gives it. Dicts come as a list, or as one dict.
            mask: True for each allowed action. By default the observation's own, or else none.
            sample: Whether to draw the action from a stochastic policy, and not take the likeliest.
        """
        if sample and not can_sample(self._info):
            raise InputError(
                f"A policy of {self._info['agent']} is deterministic, and cannot be sampled."
            )
        arrays = split_observation(self._inputs, observation, mask)
        single = is_single(self._inputs, arrays)
        outputs = self._outputs(
            {k: x[None] for k, x in arrays.items()} if single else arrays, self._state
        )
        self._state, actions = outputs.get("state"), outputs["action"]
        if sample:
            spec = actions_of(self._info)
            distribution = distribution_for(spec, outputs)
            drawn = distribution.sample(distribution.parameters(outputs), self.rng)
            actions = np.array([spec.to_env(action) for action in drawn])
        if not single:
            return actions
        return (
            int(actions[0]) if actions.ndim == 1 and actions.dtype.kind == "i" else actions[0, ...]
        )

    def reset(self) -> None:
        """Forgets the episode so far. Call it when an episode starts; it matters if recurrent."""
        self._state = None

    def predict(
        self, observations: Any, state: np.ndarray | None = None, mask: Any = None
    ) -> dict[str, np.ndarray]:
        """Returns all the outputs for a batch, named as in the SavedModel."""
        outputs = self._outputs(split_observation(self._inputs, observations, mask), state)
        constants = self.info["constants"] if self._info["constants"] else {}
        return outputs | {name: np.array(c, np.float32) for name, c in constants.items()}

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

    def export(
        self,
        path: str | os.PathLike[str] | None = None,
        format: str | None = None,
        *,
        directory: str | os.PathLike[str] | None = None,
    ) -> None:
        """Writes the policy in a format that needs no kerasrl. An earlier export is replaced.

        Args:
            path: A folder for a SavedModel, and otherwise a file.
            format: saved_model, tflite or onnx. By default the one that `path` ends in, or else
                saved_model.
            directory: In place of `path`, the folder of a SavedModel.
        """
        if (path is None) == (directory is None):
            raise InputError("export() takes one path.")
        target = Path(path or directory or "").expanduser()
        format = checked_format(target, format or (None if path else "saved_model"))
        if format == "saved_model":
            export_saved_model(self.model, self.info, target)
            return
        converted = (as_tflite if format == "tflite" else as_onnx)(self.model, self.info)
        target.parent.mkdir(parents=True, exist_ok=True)
        atomic.write_bytes(target, converted)

    def _outputs(
        self, arrays: dict[str, np.ndarray], state: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        inputs = checked_batch(self._inputs, arrays)
        if size := self._info["state_size"]:
            shape = (len(inputs[0]), size)
            inputs.append(np.asarray(np.zeros(shape) if state is None else state, np.float32))
            if inputs[-1].shape != shape:
                raise InputError(
                    f"The state has shape {inputs[-1].shape}, but this batch needs {shape}. Call "
                    "reset() when the batch changes."
                )
        return dict(self._predict(*inputs))

    def _forward(self, *inputs: Any) -> Any:
        names = [*self._inputs, state_name(self._inputs)]
        return self.model(dict(zip(names, inputs, strict=False)), training=False)


def actions_of(info: dict[str, Any]) -> Actions:
    if "actions" in info:
        return actions_from_json(info["actions"])
    first, *others = info["action_meanings"]
    return DiscreteActions(1 + len(others), int(first) if first.lstrip("-").isdigit() else 0)


def policy_info(agent: str, env_factory: EnvFactory, model: keras.Model) -> dict[str, Any]:
    """Returns the contents of `policy.json`, for a policy that is evaluated without randomness."""
    spec, inputs = env_factory.spec, describe_inputs(env_factory.spec)
    state, plain = model.input.get(state_name(inputs)), inputs.get(OBSERVATION, {})
    is_as_released = not spec.fields and isinstance(spec.actions, DiscreteActions)
    is_as_released = is_as_released and not env_factory.settings.is_variant
    return {
        "format_version": 1 if is_as_released else FORMAT_VERSION,
        "agent": agent,
        **env_factory.protocol(),
        "observation_shape": plain.get("shape"),
        "observation_dtype": plain.get("dtype"),
        "inputs": inputs,
        "actions": actions_to_json(spec.actions),
        "state_size": 0 if state is None else state.shape[1],
        "outputs": sorted(model.output),
        "constants": {},
        "eval_epsilon": 0.0,
        "eval_sample": False,
    }
