"""Runs a network on each step's observations in the fastest way: for a tiny one, in NumPy.

Without that, one environment of CartPole trains at three quarters of the speed under DQN, and at
half under PPO.
"""

import contextlib
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from kerasrl.core.startup import device_name
from kerasrl.networks.graphs import Compiled, Function, without_islands
from kerasrl.networks.network import Network

# NumPy would split a larger product over threads of its own, which compete with TensorFlow's.
MAX_PRODUCT = 1 << 18

_PLAIN: dict[str, Function] = {
    "AddV2": np.add,
    "BiasAdd": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "RealDiv": np.divide,
    "Log": np.log,
    "Neg": np.negative,
    "Minimum": np.minimum,
    "Maximum": np.maximum,
    "Tanh": np.tanh,
    "Relu": functools.partial(np.maximum, np.float32(0)),
}
_SLICE_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


class UnsupportedError(Exception):
    """The graph has an op that is not translated."""


class NumpyGraph:
    """`function` for arrays like `examples`, on the values that variables had at `refresh`.

    Attributes:
        steps: NumPy's calls, each as a function, the places of its inputs and that of its output.
    """

    def __init__(self, function: Function, examples: tuple[np.ndarray, ...]) -> None:
        self.steps: list[tuple[Function, list[int], int]] = []
        self._values: list[Any] = [None] * len(examples)
        self._places: dict[Any, int] = {}
        self._fetched: dict[int, tf.Tensor] = {}  # all that depends on variables alone
        # XLA's calls cost a third of an ordinary graph's, as long as they have few outputs.
        self._fetch = Compiled(lambda: self._trace(function, examples), xla=True)
        self.refresh()

    def refresh(self) -> None:
        weights, start = self._fetch(), 0
        for place, (size, shape) in self._layout.items():
            self._values[place] = weights[start : (start := start + size)].reshape(shape)

    def __call__(self, *arrays: np.ndarray) -> Any:
        values = self._values
        values[: len(arrays)] = arrays
        for function, inputs, output in self.steps:
            if len(inputs) == 1:
                values[output] = function(values[inputs[0]])
            else:
                values[output] = function(*[values[place] for place in inputs])
        if isinstance(self._outputs, int):
            return values[self._outputs]
        return tuple(values[place] for place in self._outputs)

    def _trace(self, function: Function, examples: tuple[np.ndarray, ...]) -> tf.Tensor:
        """Fills in the steps, and returns all that they need of the variables, end to end."""
        inputs = [tf.compat.v1.placeholder_with_default(x, x.shape) for x in examples]
        with without_islands():
            outputs = function(*inputs)
        self._places = {x.ref(): place for place, x in enumerate(inputs)}
        self._varying = {x.op for x in inputs}
        for op in inputs[0].graph.get_operations():
            if any(x.op in self._varying for x in op.inputs):
                self._varying.add(op)
        self._outputs = tf.nest.map_structure(self._place_of, outputs)
        if {x.dtype for x in self._fetched.values()} != {tf.float32}:
            raise UnsupportedError("weights other than float32")
        shapes = {place: tuple(x.shape) for place, x in self._fetched.items()}
        self._layout = {place: (math.prod(shape), shape) for place, shape in shapes.items()}
        return tf.concat([tf.reshape(x, [-1]) for x in self._fetched.values()], 0)

    def _place_of(self, tensor: tf.Tensor) -> int:
        if tensor.ref() not in self._places:
            self._places[tensor.ref()] = self._translate(tensor)
        return self._places[tensor.ref()]

    def _translate(self, tensor: tf.Tensor) -> int:
        op = tensor.op
        if op not in self._varying:
            self._values.append(constant := tf.get_static_value(tensor))
            if constant is None:
                self._fetched[len(self._values) - 1] = tensor
            return len(self._values) - 1
        is_same = (op.inputs[0].shape, op.inputs[0].dtype) == (tensor.shape, tensor.dtype)
        if is_same and op.type in ("Identity", "Reshape", "Cast"):
            return self._place_of(op.inputs[0])
        function, count = _numpy_for(op)
        inputs = [self._place_of(x) for x in op.inputs[:count]]
        self._values.append(None)
        self.steps.append((function, inputs, len(self._values) - 1))
        return len(self._values) - 1


def _numpy_for(op: tf.Operation) -> tuple[Callable[..., Any], int]:
    """Returns a function, and how many of the op's inputs it takes. The others are constants."""
    kind, shape = op.type, tuple(op.outputs[0].shape)
    constants = [tf.get_static_value(x) for x in op.inputs[1:]]
    if kind in _PLAIN:
        return _PLAIN[kind], len(op.inputs)
    if kind == "MatMul" and not (op.get_attr("transpose_a") or op.get_attr("transpose_b")):
        if op.inputs[0].shape.num_elements() * shape[1] <= MAX_PRODUCT:
            return np.dot, 2
    elif kind in ("Reshape", "Squeeze", "ExpandDims"):
        return operator.methodcaller("reshape", shape), 1
    elif kind == "Cast":
        return operator.methodcaller("astype", op.outputs[0].dtype.as_numpy_dtype), 1
    elif kind == "ConcatV2":
        return lambda *parts: np.concatenate(parts, int(constants[-1])), len(op.inputs) - 1
    elif kind == "StridedSlice" and all(x is not None for x in constants):
        masks = {name: op.get_attr(name) for name in _SLICE_MASKS}
        everything = np.arange(op.inputs[0].shape.num_elements()).reshape(op.inputs[0].shape)
        with tf.init_scope():
            taken = tf.strided_slice(everything, *constants, **masks).numpy()
        return operator.methodcaller("take", taken), 1
    raise UnsupportedError(kind)


# What a call into TensorFlow costs, in calls of NumPy.
TENSORFLOW_CALL = 50


class Acting:
    """`function` of a network, which takes and returns arrays.

    It runs in NumPy if the network is tiny, is called several times between changes of its
    weights, and has an owner who tells of each change.
    """

    def __init__(
        self, network: Network, function: Function, batch_size: int, calls_between_changes: int
    ) -> None:
        self._network, self._function, self._calls = network, function, calls_between_changes
        xla = network.acts_best_in_xla(batch_size)
        self._compiled = Compiled(function, xla=xla, single_threaded=network.is_built_in)
        self._numpy: NumpyGraph | None = None
        self._changes_seen: int | None = None

    def __call__(self, *arrays: Any) -> Any:
        if self._changes_seen is None:
            self._numpy = self._numpy_graph(arrays)
        elif self._numpy and self._changes_seen != self._network.changes:
            self._numpy.refresh()
        self._changes_seen = self._network.changes
        return (self._numpy or self._compiled)(*arrays)

    def _numpy_graph(self, arrays: tuple[Any, ...]) -> NumpyGraph | None:
        network = self._network
        is_tiny = network.is_small and network.is_built_in and not network.spec.fields
        if is_tiny and network.changes and self._calls > 1 and device_name() == "CPU":
            with contextlib.suppress(UnsupportedError):
                graph = NumpyGraph(self._function, arrays)
                if len(graph.steps) + TENSORFLOW_CALL / self._calls < TENSORFLOW_CALL:
                    return graph
        return None
