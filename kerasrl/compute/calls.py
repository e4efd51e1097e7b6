"""Calling a traced graph without TensorFlow's checks, which take longer than a small network.

This is the one module that uses TensorFlow's internals. Where they have moved, calls go the
public way.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

Call = Callable[[Sequence[Any]], list[tf.Tensor]]


def direct_call(graph: Any) -> Call:
    """Returns a function from the arguments of a concrete function to its flattened outputs."""
    try:
        return _unchecked_call(graph)
    except (ImportError, AttributeError):
        return public_call(graph)


def public_call(graph: Any) -> Call:
    def call(arguments: Sequence[Any]) -> list[tf.Tensor]:
        outputs = graph(*map(tf.convert_to_tensor, arguments))
        return [] if outputs is None else tf.nest.flatten(outputs)

    return call


def _unchecked_call(graph: Any) -> Call:
    from tensorflow.python.eager.context import context
    from tensorflow.python.eager.execute import quick_execute
    from tensorflow.python.framework.ops import EagerTensor

    eager, name, count = context(), graph.name.decode(), len(graph.outputs)
    options = tuple(x for pair in eager.function_call_options.as_attrs().items() for x in pair)
    captured = graph.captured_inputs

    def call(arguments: Sequence[Any], _kept_alive: Any = graph) -> list[tf.Tensor]:
        tensors = [x if type(x) is EagerTensor else EagerTensor(x, None) for x in arguments]
        return quick_execute(name, count, tensors + captured, options, eager) or []

    return call
