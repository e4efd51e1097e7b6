"""Lists of variables: copies, and their place in a checkpoint."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from kerasrl.errors import InputError

Variables = Sequence[tf.Variable]


def copies_of(variables: Variables) -> list[tf.Variable]:
    return [tf.Variable(variable.numpy()) for variable in variables]


def filled_like(variables: Variables, value: float) -> list[tf.Variable]:
    return [tf.Variable(tf.fill(variable.shape, value)) for variable in variables]


def assign(variables: Variables, values: Sequence[tf.Tensor]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def values_of(variables: Variables) -> list[np.ndarray]:
    return [np.asarray(variable.numpy()) for variable in variables]


def restore(variables: Variables, saved: Sequence[np.ndarray]) -> None:
    if [tuple(variable.shape) for variable in variables] != [value.shape for value in saved]:
        raise InputError(
            "The network or optimizer has other variables than the checkpoint's. Pass the ones "
            "that the run began with, or choose another save_dir."
        )
    assign(variables, saved)
