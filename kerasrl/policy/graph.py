"""A policy as one TensorFlow function, from which each format of export is made."""

import contextlib
import inspect
import keyword
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from kerasrl.policy.metadata import inputs_of
from kerasrl.specs import state_name

Tensors = dict[str, tf.Tensor]


def function_of(compute: Callable[[Tensors], Tensors], info: dict[str, Any]) -> Any:
    """Returns `compute` as a `tf.function` that takes the policy's inputs, in order or by name."""
    inputs = inputs_of(info)
    signature = [tf.TensorSpec([None, *x["shape"]], x["dtype"], name) for name, x in inputs.items()]
    if info["state_size"]:
        signature.append(tf.TensorSpec([None, info["state_size"]], tf.float32, state_name(inputs)))

    def serve(*tensors: tf.Tensor) -> Tensors:
        return compute({spec.name: x for spec, x in zip(signature, tensors, strict=True)})

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    names = [f"{x.name}_" if keyword.iskeyword(x.name) else x.name for x in signature]
    vars(serve)["__signature__"] = inspect.Signature(
        [inspect.Parameter(name, kind) for name in names]
    )
    return tf.function(serve, input_signature=signature, autograph=False)


def constants_of(info: dict[str, Any]) -> Tensors:
    return {name: tf.constant(values) for name, values in info["constants"].items()}


def convertible_function(model: keras.Model, info: dict[str, Any]) -> Any:
    """Returns the policy as a function of ops that other runtimes have too."""

    def compute(inputs: Tensors) -> Tensors:
        with _plain_argmax(model):
            return dict(model(inputs, training=False)) | constants_of(info)

    return function_of(compute, info)


@contextlib.contextmanager
def _plain_argmax(model: keras.Model) -> Iterator[None]:
    """Keras's own tells -0.0 from 0.0 by its bits, which the converters cannot follow."""
    found = [op for op in model.operations if type(op).__name__ == "Argmax" and not op.keepdims]
    for op in found:
        op.call = lambda x, axis=op.axis: tf.argmax(x, axis, tf.int32)
    try:
        yield
    finally:
        for op in found:
            del op.call
