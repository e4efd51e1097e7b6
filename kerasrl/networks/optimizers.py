"""Changes lists of variables: copies, moving averages and optimizer steps."""

import abc
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasrl.core.errors import InputError
from kerasrl.core.state import name_of
from kerasrl.networks.graphs import xla_island
from kerasrl.networks.keras_settings import default_keras_settings

Variables = Sequence[tf.Variable]


def copies_of(variables: Variables, role: str = "copy") -> list[tf.Variable]:
    """Returns new variables with the same values. `role` starts their names in a checkpoint."""
    return [tf.Variable(x.numpy(), name=f"{role}.{name_of(x)}") for x in variables]


def filled_like(variables: Variables, value: float, role: str) -> list[tf.Variable]:
    return [tf.Variable(tf.fill(x.shape, value), name=f"{role}.{name_of(x)}") for x in variables]


def move_towards(variables: Variables, values: Sequence[tf.Tensor], fraction: tf.Tensor) -> None:
    """Takes one step of an exponential moving average."""
    for variable, value in zip(variables, values, strict=True):
        variable.assign_add(fraction * (value - variable))


def assign(variables: Variables, values: Sequence[tf.Tensor]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def values_of(variables: Variables) -> list[np.ndarray]:
    return [np.asarray(variable.numpy()) for variable in variables]


class Optimizer(abc.ABC):
    """Updates a fixed list of weights. `variables` is its own state, which checkpoints save."""

    variables: list[tf.Variable]

    @abc.abstractmethod
    def apply(self, gradients: Sequence[tf.Tensor], learning_rate: tf.Tensor) -> None:
        """Takes one step, given a gradient for each weight."""


def clipped(gradients: Sequence[tf.Tensor], norm: tf.Tensor, max_norm: float) -> list[tf.Tensor]:
    """Scales gradients so that their joint `norm` is at most `max_norm`, unless that is 0."""
    if not max_norm:
        return list(gradients)
    scale = max_norm / tf.maximum(norm, max_norm)
    return [gradient * scale for gradient in gradients]


class Adam(Optimizer):
    """Adam, in the style of Keras or of PyTorch.

    Keras adds epsilon before the bias correction. PyTorch and Optax add it after, which makes
    their first steps larger.

    Two penalties act on the weights directly, as in AdamW, and spare biases and gains.
    `weight_decay` takes a share of each kernel. `input_lasso` takes a fixed amount from the root
    mean square of each row of the first, so an input keeps its weights only while gradients agree
    on them.
    """

    BETA_1, BETA_2 = 0.9, 0.999

    def __init__(
        self,
        weights: Variables,
        epsilon: float = 1e-7,
        style: str = "keras",
        weight_decay: float = 0.0,
        input_lasso: float = 0.0,
    ) -> None:
        self._weights, self._epsilon, self._style = weights, epsilon, style
        self._decay, self._lasso = weight_decay, input_lasso
        self._kernels = [x for x in weights if len(x.shape) > 1]
        self._count = tf.Variable(0, dtype=tf.int64, name="adam_steps")
        self._means = filled_like(weights, 0.0, "adam_mean")
        self._squares = filled_like(weights, 0.0, "adam_square")
        self.variables = [self._count, *self._means, *self._squares]

    def apply(self, gradients: Sequence[tf.Tensor], learning_rate: tf.Tensor) -> None:
        count = tf.cast(self._count.assign_add(1), tf.float32)
        powers = {"beta1_power": self.BETA_1**count, "beta2_power": self.BETA_2**count}
        epsilon = self._epsilon
        if self._style == "torch":
            epsilon *= tf.sqrt(1 - powers["beta2_power"])
        self._shrink(learning_rate)
        for weight, mean, square, gradient in zip(
            self._weights, self._means, self._squares, gradients, strict=True
        ):
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle,
                m=mean.handle,
                v=square.handle,
                grad=gradient,
                lr=learning_rate,
                beta1=self.BETA_1,
                beta2=self.BETA_2,
                epsilon=epsilon,
                **powers,
            )

    def _shrink(self, learning_rate: tf.Tensor) -> None:
        for kernel in self._kernels[:1] if self._lasso else ():
            per_size = tf.math.rsqrt(tf.reduce_mean(kernel * kernel, -1, keepdims=True) + 1e-18)
            kernel.assign(kernel * tf.maximum(0.0, 1 - learning_rate * self._lasso * per_size))
        for kernel in self._kernels if self._decay else ():
            kernel.assign_sub(learning_rate * self._decay * kernel)


class RMSProp(Optimizer):
    """In the style of TensorFlow 1, Keras or PyTorch, whose first steps differ 9,000-fold."""

    def __init__(self, weights: Variables, decay: float, epsilon: float, style: str) -> None:
        self._weights, self._decay, self._epsilon, self._style = weights, decay, epsilon, style
        self.variables = filled_like(weights, 1.0 if style == "tf1" else 0.0, "rmsprop_square")

    def apply(self, gradients: Sequence[tf.Tensor], learning_rate: tf.Tensor) -> None:
        xla_island(self._step)(gradients, learning_rate)

    def _step(self, gradients: Sequence[tf.Tensor], learning_rate: tf.Tensor) -> None:
        for weight, variable, gradient in zip(
            self._weights, self.variables, gradients, strict=True
        ):
            square = self._decay * variable + (1 - self._decay) * tf.square(gradient)
            variable.assign(square)
            if self._style == "torch":
                weight.assign_sub(learning_rate * gradient / (tf.sqrt(square) + self._epsilon))
            else:
                weight.assign_sub(learning_rate * gradient / tf.sqrt(square + self._epsilon))


def optimizer_config(optimizer: keras.optimizers.Optimizer, own_rate: bool) -> dict[str, Any]:
    """Returns the config of a user's optimizer. Without `own_rate`, its rate can be assigned."""
    if not isinstance(optimizer, keras.optimizers.Optimizer):
        raise InputError(
            f"optimizer must be one of keras.optimizers, such as Adam(), not {optimizer!r:.60}."
        )
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        raise InputError("The loss is never scaled. Pass the optimizer without LossScaleOptimizer.")
    return {**optimizer.get_config(), **({} if own_rate else {"learning_rate": 0.0})}


class KerasOptimizer(Optimizer):
    """The user's own. With `own_rate` it keeps its learning rate or rate schedule."""

    @default_keras_settings()
    def __init__(
        self,
        optimizer: keras.optimizers.Optimizer,
        weights: Variables,
        originals: Sequence[keras.Variable],
        own_rate: bool,
    ) -> None:
        """`originals` are the layers' variables that the first of the `weights` stand for."""
        # Keras wants variables of its own kind, which for some weights do not exist.
        self._mirrors = [keras.Variable(weight.numpy()) for weight in weights]
        self._weights, self._own_rate = weights, own_rate
        self._optimizer = type(optimizer).from_config(optimizer_config(optimizer, own_rate))
        # No config holds the exclusions, and Keras has no public way to ask for them.
        listed = getattr(optimizer, "_exclude_from_weight_decay", ())
        named = getattr(optimizer, "_exclude_from_weight_decay_pattern", None)
        self._optimizer.exclude_from_weight_decay(
            [
                mirror
                for mirror, x in zip(self._mirrors, originals, strict=False)
                if optimizer._var_key(x) in listed or (named and named.search(x.name))
            ]
        )
        self._optimizer.build(self._mirrors)
        self.variables = [variable.value for variable in self._optimizer.variables]

    @property
    def learning_rate(self) -> float:
        return float(self._optimizer.learning_rate)

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._optimizer.learning_rate = rate

    def apply(self, gradients: Sequence[tf.Tensor], learning_rate: tf.Tensor) -> None:
        if not self._own_rate:
            self._optimizer.learning_rate = learning_rate
        assign([mirror.value for mirror in self._mirrors], self._weights)
        self._optimizer.apply(gradients, self._mirrors)
        assign(self._weights, [mirror.value for mirror in self._mirrors])
