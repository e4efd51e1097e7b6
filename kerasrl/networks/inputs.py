"""From observations, exactly as the environment hands them out, to a network's input."""

import math
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from kerasrl.config.network import BYTE_SCALINGS, NetworkSettings
from kerasrl.core.seeding import generator
from kerasrl.core.specs import MASK, EnvSpec
from kerasrl.envs.batched import TimeStep
from kerasrl.envs.factory import EnvFactory

CALIBRATION_ENVS, CALIBRATION_STEPS = 2, 1600
CENTERED_BYTE_SCALE, STILL_WEIGHT = 32.0, 0.5
# A byte that never moved in random play may move later, and must not blow up then.
BYTE_VARIANCE_FLOOR, WAVE_VARIANCE_FLOOR = 16.0, 0.04
# Likewise a state that random play rarely reached.
STATE_VARIANCE_FLOOR = 0.01
WAVELENGTH, CHANGE_SCALE = 64, 8
MAX_DEVIATIONS = 10.0
MAX_CATEGORIES = 100  # a MultiDiscrete's number with more values than this is only a number
RUNNING = "running_"  # starts the name of each layer that holds running statistics


def observation_inputs(spec: EnvSpec) -> dict[str, keras.KerasTensor]:
    """Returns the inputs of a policy's model, by name."""
    inputs = {
        name: keras.Input(x.shape, dtype=x.dtype, name=name) for name, x in spec.inputs.items()
    }
    if spec.has_mask:
        inputs[MASK] = keras.Input(spec.mask_shape, dtype="bool", name=MASK)
    return inputs


def model_on(inputs: Any, outputs: Any, name: str = "policy") -> keras.Model:
    """Returns a model of `observation_inputs`, whose names may be those of its other layers."""
    try:
        return keras.Model(inputs, outputs, name=name)
    except ValueError:  # for a key such as `body` or `flatten`; any other cause is raised again
        for x in keras.tree.flatten(inputs):
            x._keras_history.operation.name += ".input"
        return keras.Model(inputs, outputs, name=name)


def example_observations(spec: EnvSpec) -> np.ndarray:
    """Returns a few made-up observations, the same every time."""
    rng, shape = generator(0, "examples"), (4, *spec.shape)
    if spec.fields:
        records = np.ones(shape, spec.dtype)
        for name, field in spec.inputs.items():
            records[name] = example_observations(field)
        return records
    if spec.states:
        return rng.integers(spec.states.start, spec.states.stop, shape)
    largest = {"uint8": 255}.get(spec.dtype, 2)
    return (rng.random(shape) * largest).astype(spec.dtype)


def scaled_inputs(
    env_factory: EnvFactory, settings: NetworkSettings, seed: int, examples: np.ndarray | None
) -> keras.Model:
    """Returns a model that scales observations.

    Its outputs are each image as [B, height, width, channels], and then all else as [B, features].
    """
    spec, scaling = settings.input_spec, settings.input_scaling
    if scaling != "unit" and examples is None:
        examples = _random_play(env_factory, seed)
    inputs, images, vectors = observation_inputs(spec), [], []
    for name, field in spec.inputs.items():
        if settings.normalize_observations:
            x = _running(inputs[name], field, name)
        elif scaling == "unit" or examples is None:
            x = _as_floats(inputs[name], field)
            x = layers.Rescaling(1 / 255)(x) if field.dtype == "uint8" else x
        else:
            x = _scaled_by(
                inputs[name], examples[name] if spec.fields else examples, field, scaling
            )
        if settings.torso == "mlp" or field.kind not in ("image", "grid"):
            vectors.append(layers.Flatten()(x))
        else:
            x = layers.Permute([axis + 1 for axis in field.image_axes])(x)
            images.append(layers.Reshape((*field.image_size, -1))(x))
    return inputs_model(spec, inputs, [*images, *([joined(vectors)] if vectors else [])])


def joined(vectors: list[keras.KerasTensor]) -> keras.KerasTensor:
    return ops.concatenate(vectors, axis=1) if len(vectors) > 1 else vectors[0]


def seen_by_network(spec: EnvSpec, observations: Any) -> Any:
    """Returns what the model of `scaled_inputs` or `torso_inputs` takes of observations."""
    if not isinstance(observations, dict) and not spec.fields:
        return observations
    arrays = [observations[name] for name in spec.inputs]
    return arrays if len(arrays) > 1 else arrays[0]


def inputs_model(spec: EnvSpec, inputs: dict[str, keras.KerasTensor], outputs: Any) -> keras.Model:
    outputs = outputs[0] if isinstance(outputs, list) and len(outputs) == 1 else outputs
    return model_on(seen_by_network(spec, inputs), outputs, "inputs")


def _scaled_by(
    x: keras.KerasTensor, seen: np.ndarray, spec: EnvSpec, scaling: str
) -> keras.KerasTensor:
    if scaling in BYTE_SCALINGS:
        return _expanded(x, seen, spec, is_fine=scaling == "bytes")
    x = _calibrated(_as_floats(x, spec), seen[:, -1] if spec.stack else seen, spec, scaling)
    return _as_motion(x) if scaling == "motion" and spec.stack > 1 else x


def _running(x: keras.KerasTensor, spec: EnvSpec, name: str) -> keras.KerasTensor:
    """Returns states as one-hot vectors, numbers standardised, and a MultiDiscrete as both."""
    if spec.states:
        return one_hot(x, spec)
    standardized = running_standardized(x, spec, name)
    largest = max(
        (len(values) for values in spec.categories if len(values) <= MAX_CATEGORIES), default=0
    )
    if spec.kind in ("image", "grid") or not largest:
        return standardized
    starts = np.reshape([values.start for values in spec.categories], spec.frame_shape)
    choices = ops.one_hot(ops.cast(x, "int32") - starts.astype(np.int32), largest, dtype="float32")
    return ops.concatenate([ops.expand_dims(standardized, -1), choices], axis=-1)


def running_standardized(x: keras.KerasTensor, spec: EnvSpec, name: str) -> keras.KerasTensor:
    """Applies the statistics that a `Scaler` keeps. Those of an image of bytes are fixed.

    Beyond `MAX_DEVIATIONS` a number grows only by its logarithm, so that a wild one does no harm
    and is still told from others.
    """
    columns, run = _columns_of(spec)
    options = {"center": False, "scale": False, "epsilon": 1e-30, "trainable": False}
    if spec.is_byte_image:
        options["moving_variance_initializer"] = keras.initializers.Constant(spec.brightest**2)
    layer = layers.BatchNormalization(axis=1, name=RUNNING + name, **options)
    z = layer(ops.reshape(ops.cast(x, "float32"), (-1, columns, run) if run > 1 else (-1, columns)))
    squashed = ops.clip(z, -MAX_DEVIATIONS, MAX_DEVIATIONS)
    if not spec.is_byte_image:
        above, below = (ops.clip(side, MAX_DEVIATIONS, 1e30) for side in (z, ops.negative(z)))
        squashed = ops.subtract(squashed, ops.log(ops.divide(below, above)))
    return ops.reshape(squashed, (-1, *spec.shape))


def in_rows(observations: np.ndarray, spec: EnvSpec) -> np.ndarray:
    """Returns [rows, columns], where each column has running statistics of its own."""
    columns, run = _columns_of(spec)
    return observations.reshape(-1, columns, run).swapaxes(1, 2).reshape(-1, columns)


def _columns_of(spec: EnvSpec) -> tuple[int, int]:
    """Returns how many scales an input has, and how many numbers in a row share one.

    Each number of a vector has its own. So has each column of a table and each channel of an image.
    """
    if spec.kind == "grid":
        channels = spec.frame_shape[0 if spec.has_channels_first else -1]
        return channels, math.prod(spec.frame_shape[1:]) if spec.has_channels_first else 1
    if spec.kind != "image":
        return math.prod(spec.frame_shape), 1
    if spec.is_byte_image:
        return 1, 1
    first, *middle, last = (side for side in spec.frame_shape if side > 1)
    return (first, middle[0] * last) if middle and first < last else (last, 1)


def one_hot(x: keras.KerasTensor, spec: EnvSpec) -> keras.KerasTensor:
    return ops.one_hot(x - spec.states.start, len(spec.states), dtype="float32")


def _as_floats(x: keras.KerasTensor, spec: EnvSpec) -> keras.KerasTensor:
    return one_hot(x, spec) if spec.states else ops.cast(x, "float32")


def _calibrated(
    x: keras.KerasTensor, frames: np.ndarray, spec: EnvSpec, scaling: str
) -> keras.KerasTensor:
    is_bytes = frames.dtype == np.uint8
    floor = BYTE_VARIANCE_FLOOR if is_bytes else 1e-4
    if spec.states:
        frames, floor = frames[:, None] == np.array(spec.states), STATE_VARIANCE_FLOOR
    if scaling == "standard":
        variance = frames.var(axis=0, dtype=np.float32) + floor
    else:
        variance = np.full(frames.shape[1:], CENTERED_BYTE_SCALE**2 if is_bytes else 1.0)
    return _normalized(x, frames, variance)


def _as_motion(stack: keras.KerasTensor) -> keras.KerasTensor:
    """Returns the latest frame, and each change between frames.

    It says no more than the stack does. But there, what stands still is repeated in every frame,
    and drowns out the few pixels that move.
    """
    return ops.concatenate([stack[:, -1:] * STILL_WEIGHT, stack[:, 1:] - stack[:, :-1]], axis=1)


def _expanded(
    x: keras.KerasTensor, seen: np.ndarray, spec: EnvSpec, is_fine: bool
) -> keras.KerasTensor:
    """Returns each byte's value, its place on a short wave, and its change between frames.

    Standardised, the few units that decide an episode are a sliver of a byte's range. The wave and
    the changes show them at full size. `is_fine` adds what that still hides: the lowest bit, by
    which a game does one thing on even frames and another on odd ones, and the few steps of the
    wave around 0 that a signed speed takes.
    """
    size = spec.frame_shape[0]

    def expand(observations: keras.KerasTensor) -> keras.KerasTensor:
        frames = layers.Flatten()(ops.cast(observations, "float32"))
        latest = frames[:, -size:]
        phase = latest * (2 * np.pi / WAVELENGTH)
        parts = [latest, ops.sin(phase), ops.cos(phase)]
        if is_fine:
            parts.append(ops.cos(latest * np.pi))
        if spec.stack:
            parts.append(ops.tanh((frames[:, size:] - frames[:, :-size]) / CHANGE_SCALE))
        return ops.concatenate(parts, axis=1)

    examples = ops.convert_to_numpy(expand(seen))
    seen_variance = examples.var(axis=0)
    variance = seen_variance + WAVE_VARIANCE_FLOOR if is_fine else np.ones_like(seen_variance)
    variance[:size] = seen_variance[:size] + BYTE_VARIANCE_FLOOR
    return _normalized(expand(x), examples, variance)


def _normalized(
    x: keras.KerasTensor, examples: np.ndarray, variance: np.ndarray
) -> keras.KerasTensor:
    layer = layers.Normalization(axis=tuple(range(1 - examples.ndim, 0)))
    x = layer(x)
    layer.set_weights([examples.mean(axis=0), variance, np.array(len(examples))])
    layer.finalize_state()
    return x


def _random_play(env_factory: EnvFactory, seed: int) -> np.ndarray:
    rng = generator(seed, "calibration")
    count = CALIBRATION_ENVS if env_factory.can_copy() else 1
    envs, length = env_factory.make(count, rng, threads=count), CALIBRATION_STEPS // count
    try:
        steps: Iterable[TimeStep]
        if envs.spec.has_mask:
            steps = (
                envs.step(envs.spec.random_actions(envs.observations, rng)) for _ in range(length)
            )
        else:
            steps = map(envs.step, envs.spec.actions.sample(rng, length, envs.num_envs))
        seen = [step.observations for step in steps]
    finally:
        envs.close()
    return np.concatenate(seen)
