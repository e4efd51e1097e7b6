"""From observations, exactly as the environment hands them out, to a network's input."""

import keras
import numpy as np
from keras import layers, ops

from kerasrl.compute.keras_globals import default_keras_settings
from kerasrl.config.network import NetworkSettings
from kerasrl.envs.factory import EnvFactory
from kerasrl.errors import InputError
from kerasrl.seeding import generator
from kerasrl.specs import EnvSpec

CALIBRATION_ENVS, CALIBRATION_STEPS = 2, 800
CENTERED_BYTE_SCALE, STILL_WEIGHT = 32.0, 0.5
# A byte that never moved in random play may move later, and must not blow up then.
BYTE_VARIANCE_FLOOR = 16.0
# Likewise a state that random play rarely reached.
STATE_VARIANCE_FLOOR = 0.01
WAVELENGTH, CHANGE_SCALE = 64, 8


def observation_input(spec: EnvSpec) -> keras.KerasTensor:
    return keras.Input(spec.shape, dtype=spec.dtype, name="observation")


def example_observations(spec: EnvSpec) -> np.ndarray:
    """Returns a few made-up observations, the same every time."""
    rng, shape = generator(0, "examples"), (4, *spec.shape)
    if spec.states:
        return rng.integers(spec.states.start, spec.states.stop, shape)
    largest = {"uint8": 255}.get(spec.dtype, 2)
    return (rng.random(shape) * largest).astype(spec.dtype)


def scaled_inputs(
    env_factory: EnvFactory, settings: NetworkSettings, seed: int, examples: np.ndarray | None
) -> keras.Model:
    """Returns a model that scales observations to [B, height, width, channels] or [B, features]."""
    spec = env_factory.spec
    x = observation = observation_input(spec)
    is_ignored = spec.states and env_factory.settings.version == 1
    scaling = "unit" if is_ignored else settings.input_scaling
    if scaling == "unit":
        x = _as_floats(x, spec)
        x = layers.Rescaling(1 / 255)(x) if spec.dtype == "uint8" else x
    else:
        seen = _random_play(env_factory, seed) if examples is None else examples
        if scaling == "expanded":
            x = _expanded(x, seen, spec)
        else:
            frames = seen[:, -1] if spec.stack else seen
            x = _calibrated(_as_floats(x, spec), frames, spec, scaling)
            x = _as_motion(x) if scaling == "motion" and spec.stack > 1 else x
    if settings.torso == "mlp":
        x = layers.Flatten()(x)
    else:
        x = layers.Permute([axis + 1 for axis in spec.image_axes])(x)
        x = layers.Reshape((*spec.image_size, -1))(x)
    return keras.Model(observation, x, name="inputs")


@default_keras_settings()
def unscaled_inputs(spec: EnvSpec, torso: keras.Model) -> keras.Model:
    """Returns a model that gives the user's torso the type and shape that it declares."""
    x = observation = observation_input(spec)
    declared = getattr(torso, "inputs", None) if torso.built else None
    shape, dtype = (declared[0].shape[1:], declared[0].dtype) if declared else (None, "float32")
    if spec.states and shape in (None, (*spec.shape, len(spec.states))):
        x = _one_hot(x, spec)
    elif shape == (1,) and not spec.shape:
        x = ops.expand_dims(x, 1)
    elif shape is not None and not _fits(shape, spec.shape):
        raise InputError(
            f"network takes inputs of shape {shape}, but observations have shape {spec.shape}."
        )
    return keras.Model(observation, layers.Identity(dtype=dtype)(ops.cast(x, dtype)), name="inputs")


def _fits(declared: tuple[int | None, ...], actual: tuple[int, ...]) -> bool:
    return len(declared) == len(actual) and all(
        side in (None, true_side) for side, true_side in zip(declared, actual, strict=True)
    )


def _one_hot(x: keras.KerasTensor, spec: EnvSpec) -> keras.KerasTensor:
    return ops.one_hot(x - spec.states.start, len(spec.states), dtype="float32")


def _as_floats(x: keras.KerasTensor, spec: EnvSpec) -> keras.KerasTensor:
    return _one_hot(x, spec) if spec.states else ops.cast(x, "float32")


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


def _expanded(x: keras.KerasTensor, seen: np.ndarray, spec: EnvSpec) -> keras.KerasTensor:
    """Returns each byte's value, its place on a short wave, and its change between frames.

    Standardised, the few units that decide an episode are a sliver of a byte's range. The wave and
    the changes show them at full size.
    """
    size = spec.frame_shape[0]

    def expand(observations: keras.KerasTensor) -> keras.KerasTensor:
        frames = layers.Flatten()(ops.cast(observations, "float32"))
        latest = frames[:, -size:]
        phase = latest * (2 * np.pi / WAVELENGTH)
        parts = [latest, ops.sin(phase), ops.cos(phase)]
        if spec.stack:
            parts.append(ops.tanh((frames[:, size:] - frames[:, :-size]) / CHANGE_SCALE))
        return ops.concatenate(parts, axis=1)

    examples = ops.convert_to_numpy(expand(seen))
    variance = np.ones(examples.shape[1], np.float32)
    variance[:size] = examples[:, :size].var(axis=0) + BYTE_VARIANCE_FLOOR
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
    envs = env_factory.make(CALIBRATION_ENVS, rng, threads=CALIBRATION_ENVS)
    try:
        actions = envs.spec.actions.sample(rng, CALIBRATION_STEPS, envs.num_envs)
        seen = [envs.step(row).observations for row in actions]
    finally:
        envs.close()
    return np.concatenate(seen)
