"""Copying and assigning lists of variables."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from kerasrl.state import name_of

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
