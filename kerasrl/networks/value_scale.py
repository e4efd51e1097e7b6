"""The unit in which a network learns values."""

import keras
import tensorflow as tf
from keras import ops

LAYER_NAME = "value_scale"


class ValueScale:
    """Turns a network's values into the environment's units. A `Normalizer` keeps the factor.

    Attributes:
        variable: The factor, [1, 1]; None if rewards are not normalized.
    """

    def __init__(self, is_on: bool) -> None:
        self.variable: tf.Variable | None = None
        if is_on:  # a built-in layer, so that a saved model needs no kerasrl
            options = {"use_bias": False, "trainable": False, "kernel_initializer": "ones"}
            self._layer = keras.layers.Dense(1, name=LAYER_NAME, **options)
            self._layer.build((None, 1))
            self.variable = self._layer.kernel.value

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        if self.variable is None:
            return values
        if isinstance(values, keras.KerasTensor):
            return ops.squeeze(self._layer(ops.expand_dims(values, -1)), -1)
        return values * self.variable[0, 0]

    def inverse(self, values: tf.Tensor) -> tf.Tensor:
        return values if self.variable is None else values / self.variable[0, 0]
