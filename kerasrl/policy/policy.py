"""A Keras model that chooses actions, with what is needed to use it."""

import copy
import json
import os
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kerasrl import atomic
from kerasrl.actions import Actions, DiscreteActions, actions_from_json, actions_to_json
from kerasrl.compute.graphs import Compiled, compiled
from kerasrl.envs.factory import EnvFactory
from kerasrl.errors import InputError, reason_of
from kerasrl.networks.distributions import distribution_for
from kerasrl.networks.transfer import frozen_layers
from kerasrl.networks.value_scale import LAYER_NAME
from kerasrl.policy.export import export_saved_model
from kerasrl.policy.formats import checked_format
from kerasrl.policy.inputs import (
    checked_batch,
    example_inputs,
    is_single,
    split_observation,
    stacked,
)
from kerasrl.policy.metadata import (
    FORMAT_VERSION,
    INFO_FILE,
    STAMP,
    can_sample,
    describe_inputs,
    inputs_of,
    is_policy_file,
)
from kerasrl.policy.models import compute_alike, copy_of, has_foreign_layers, load_model
from kerasrl.policy.onnx import as_onnx
from kerasrl.policy.tflite import as_tflite
from kerasrl.specs import MASK, OBSERVATION, state_name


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
        self._convolves = any(len(weight.shape) > 2 for weight in model.weights)
        self._in_xla = compiled(self._forward, xla=True)
        self._for_any_batch = Compiled(self._forward, xla=False, any_batch=True)
        self._state: np.ndarray | None = None
        self._stacks: dict[str, np.ndarray] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Policy":
        """Returns the policy as it is now, which no further training changes."""
        info = copy.deepcopy(self.info)
        twin = Policy(copy_of(self.model, example_inputs(info)), info)
        twin.rng, twin.env_factory = copy.deepcopy(self.rng), self.env_factory
        twin._state, twin._stacks = self._state, self._stacks
        return twin

    @property
    def info(self) -> dict[str, Any]:
        """The contents of `policy.json`."""
        scales = [layer for layer in self.model.layers if layer.name == LAYER_NAME]
        if scales and (unit := self._info.get("unscaled_support")):
            scale = scales[0].kernel.numpy().item()
            self._info["constants"]["support"] = (np.array(unit, np.float32) * scale).tolist()
        if "network" in self._info:
            self._info["network"]["freeze"] = frozen_layers(self.model) or None
        return self._info

    def act(self, observation: Any, mask: Any = None, sample: bool = False) -> Any:
        """Returns the action for one observation, or an array of them for a batch.

        A recurrent policy remembers what it has seen until `reset()`. So does one that was trained
        with `frame_stack`, if it is given one frame at a time.

        Args:
            observation: As the environment gives it. Dicts come as a list, or as one dict.
            mask: True for each allowed action. By default the observation's own.
            sample: Whether to draw the action from a stochastic policy, and not take the likeliest.
        """
        if sample and not can_sample(self._info):
            raise InputError(
                f"A policy of {self._info['agent']} is deterministic, and cannot be sampled."
            )
        arrays = split_observation(self._inputs, observation, mask)
        if MASK in self._inputs and MASK not in arrays:
            raise InputError(
                "This policy was trained with action masks, and needs one to keep to the allowed "
                'actions. Pass mask=info["action_mask"] or mask=env.action_masks().'
            )
        stacks = stacked(self._info, arrays, self._stacks)
        arrays |= stacks
        single = is_single(self._inputs, arrays)
        outputs = self._outputs(
            {k: x[None] for k, x in arrays.items()} if single else arrays, self._state
        )
        self._state, self._stacks, actions = outputs.get("state"), stacks, outputs["action"]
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
        """Forgets the episode so far. Call it when an episode starts."""
        self._state, self._stacks = None, {}

    def predict(
        self, observations: Any, state: np.ndarray | None = None, mask: Any = None
    ) -> dict[str, np.ndarray]:
        """Returns all the outputs for a batch, named as in the SavedModel."""
        outputs = self._outputs(split_observation(self._inputs, observations, mask), state)
        constants = self.info["constants"] if self._info["constants"] else {}
        return outputs | {name: np.array(c, np.float32) for name, c in constants.items()}

    def step(self, observations: np.ndarray, state: np.ndarray | None) -> dict[str, np.ndarray]:
        """Works like `predict`, for a `BatchedEnv`'s observations, whose number stays the same."""
        arrays = split_observation(self._inputs, observations, None)
        return self._outputs(arrays, state, is_repeated=not self._convolves)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a `.keras` file that both `kerasrl.load` and Keras itself can read.

        An earlier policy is replaced, and any other file refused.
        """
        path = Path(path).expanduser()
        if path.suffix != ".keras":
            raise InputError(f"{path} must end in .keras. For a SavedModel, use export().")
        atomic.require_replaceable(path, is_policy_file, "choose another name")
        if has_foreign_layers(self.model):
            self._require_loading()
        path.parent.mkdir(parents=True, exist_ok=True)
        self.write(path)

    def write(self, path: Path, stamp: str | None = None) -> None:
        """Saves without any check. A run knows the models that it has written by their `stamp`."""
        with atomic.replacing(path) as partial:
            self.model.save(partial)
            with zipfile.ZipFile(partial, "a") as archive:
                info = self.info | ({STAMP: stamp} if stamp else {})
                archive.writestr(INFO_FILE, json.dumps(info, indent=2))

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

    def _require_loading(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            try:
                self.model.save(file := Path(folder, "trial.keras"))
                loaded = load_model(file, self.model)
                if not compute_alike(self.model, loaded, example_inputs(self._info)):
                    raise ValueError("once loaded, it gives other outputs")
            except OSError:
                raise
            except Exception as error:
                raise InputError(
                    f"Keras cannot save this network ({reason_of(error)}). Give each layer of your "
                    "own a get_config() that returns all its arguments."
                ) from error

    def _outputs(
        self, arrays: dict[str, np.ndarray], state: np.ndarray | None, is_repeated: bool = False
    ) -> dict[str, np.ndarray]:
        """XLA compiles for each size of batch, and convolves slowly unless that is 1."""
        inputs = checked_batch(self._inputs, arrays)
        if size := self._info["state_size"]:
            shape = (len(inputs[0]), size)
            inputs.append(np.asarray(np.zeros(shape) if state is None else state, np.float32))
            if inputs[-1].shape != shape:
                raise InputError(
                    f"The state has shape {inputs[-1].shape}, but this batch needs {shape}. Call "
                    "reset() when the batch changes."
                )
        graph = self._in_xla if is_repeated or len(inputs[0]) == 1 else self._for_any_batch
        return dict(graph(*inputs))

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
