"""The layers between a network's input and its head."""

import math
from collections.abc import Sequence

import keras
import numpy as np
from keras import initializers, layers

from kerasrl.envs.task import Task
from kerasrl.errors import InputError
from kerasrl.networks.config import TORSOS, Initialization, NetworkConfig
from kerasrl.networks.inputs import scaled_inputs, unscaled_inputs
from kerasrl.networks.network import Network
from kerasrl.seeding import draw_seed, generator

RELU_GAIN = math.sqrt(2)


class Builder:
    """Builds one network. Each layer is seeded afresh, so no two start with the same weights."""

    def __init__(
        self,
        task: Task,
        config: NetworkConfig,
        seed: int,
        initialization: Initialization,
        own_torso: keras.Model | None,
        examples: np.ndarray | None = None,
    ) -> None:
        """`examples` are observations to scale the inputs by, in place of random play."""
        if own_torso is not None and not isinstance(own_torso, keras.Model):
            raise InputError(f"network must be a keras.Model, not {type(own_torso).__name__}.")
        self._config, self._initialization, self._own_torso = config, initialization, own_torso
        self._rng = generator(seed, "weights")
        self._heavy_layers: list[keras.Layer] = []
        if own_torso is None:
            self.inputs = scaled_inputs(task, config, seed, examples)
        else:
            self.inputs = unscaled_inputs(task.spaces, own_torso)
        scaled = self.inputs.outputs[0]
        self.body_input = keras.Input(scaled.shape[1:], dtype=scaled.dtype)

    def features(self) -> keras.KerasTensor:
        """The torso applied to `body_input`, flattened."""
        x = self.body_input
        if self._own_torso is not None:
            try:
                features = layers.Flatten()(self._own_torso(x, training=False))
            except (ValueError, TypeError, RuntimeError, AttributeError) as error:
                raise InputError(
                    f"network cannot turn observations of shape {x.shape[1:]} into one tensor of "
                    f"features: {error}"
                ) from error
            for weight in self._own_torso.trainable_weights:
                if weight.dtype != "float32":
                    raise InputError(
                        f"network has {weight.dtype} weights, and kerasrl trains float32 ones. "
                        "Build it with dtype='float32', or with Keras's default floatx."
                    )
            return features
        torso = TORSOS[self._config.torso]
        for filters, size, stride in torso.convolutions:
            start = self._initializers(size * size * x.shape[-1], RELU_GAIN)
            x = self._heavy(layers.Conv2D(filters, size, stride, activation="relu", **start))(x)
        for channels in torso.residual_stages:
            x = self._residual_stage(x, channels)
        return layers.Flatten()(layers.ReLU()(x) if torso.residual_stages else x)

    def hidden(self, x: keras.KerasTensor, sizes: Sequence[int]) -> keras.KerasTensor:
        for size in sizes:
            x = self._heavy(layers.Dense(size, **self._initializers(x.shape[-1], RELU_GAIN)))(x)
            if self._config.layer_norm:
                x = layers.LayerNormalization(epsilon=1e-5)(x)
            x = layers.Activation("relu")(x)
        return x

    def dense(self, x: keras.KerasTensor, size: int, gain: float = 1.0) -> keras.KerasTensor:
        """`gain` scales orthogonal weights only."""
        return layers.Dense(size, **self._initializers(x.shape[-1], gain))(x)

    def lstm(self, size: int) -> keras.Layer:
        """For sequences of one step, from a given state."""
        return layers.LSTM(
            size,
            return_state=True,
            unroll=True,
            use_cudnn=False,
            kernel_initializer=initializers.GlorotUniform(seed=draw_seed(self._rng)),
            recurrent_initializer=initializers.Orthogonal(seed=draw_seed(self._rng)),
        )

    def network(
        self, outputs: keras.KerasTensor, features: keras.KerasTensor | None = None
    ) -> Network:
        body = keras.Model(self.body_input, outputs, name="body")
        is_mixed = self._config.mixed_precision and self._own_torso is None
        convolutions = [layer for layer in self._heavy_layers if isinstance(layer, layers.Conv2D)]
        return Network(
            self.inputs,
            body,
            features,
            bfloat16_layers=self._heavy_layers if is_mixed else (),
            convolutions=convolutions if self._config.reuse_patches else (),
        )

    def _heavy(self, layer: keras.Layer) -> keras.Layer:
        self._heavy_layers.append(layer)
        return layer

    def _residual_stage(self, x: keras.KerasTensor, channels: int) -> keras.KerasTensor:
        """A convolution, a max-pool and two residual blocks (Espeholt et al., 2018)."""

        def convolve(x: keras.KerasTensor) -> keras.KerasTensor:
            start = self._initializers(9 * x.shape[-1], 1.0)
            return self._heavy(layers.Conv2D(channels, 3, padding="same", **start))(x)

        x = layers.MaxPooling2D(3, strides=2, padding="same")(convolve(x))
        for _ in range(2):
            x = x + convolve(layers.ReLU()(convolve(layers.ReLU()(x))))
        return x

    def _initializers(self, fan_in: int, gain: float) -> dict[str, initializers.Initializer]:
        seed = draw_seed(self._rng)
        if self._initialization == "glorot":
            return {"kernel_initializer": initializers.GlorotUniform(seed=seed)}
        if self._initialization == "orthogonal":
            return {"kernel_initializer": initializers.Orthogonal(gain, seed=seed)}
        bound = float(1 / np.sqrt(fan_in))
        return {
            "kernel_initializer": initializers.RandomUniform(-bound, bound, seed=seed),
            "bias_initializer": initializers.RandomUniform(-bound, bound, seed=seed + 1),
        }
