"""Turning Python functions of tensors into graphs that are traced once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from absl import logging

Function = Callable[..., Any]


class Compiled:
    """`function` as a graph for the shapes of its first call. Arrays go in and arrays come out.

    With `xla` the whole graph is compiled, which suits small networks and small batches. If it
    has an op that XLA lacks, it runs as an ordinary graph.
    """

    def __init__(self, function: Function, *, xla: bool) -> None:
        self._function, self._xla = function, xla
        self._graph: Any = None
        self._captured: list[tf.Tensor] = []

    def __call__(self, *arguments: Any) -> Any:
        tensors = [tf.convert_to_tensor(_as_array(argument)) for argument in arguments]
        outputs = self._call(tensors) if self._graph else self._first_call(tensors)
        return None if outputs is None else tf.nest.map_structure(lambda x: x.numpy(), outputs)

    def _call(self, tensors: list[tf.Tensor]) -> Any:
        # The public call matches the signature again each time, which can take milliseconds.
        return self._graph._call_flat(tensors, self._captured)

    def _first_call(self, tensors: list[tf.Tensor]) -> Any:
        function = tf.function(self._function, jit_compile=self._xla)
        self._graph = function.get_concrete_function(*tensors)
        self._captured = self._graph.captured_inputs
        try:
            return self._call(tensors)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
            if not self._xla:
                raise
            logging.warning("XLA cannot compile this network; running it as an ordinary graph.")
            self._xla = False
            return self._first_call(tensors)


def fused(function: Function) -> Function:
    """An island of XLA in an ordinary graph, for a chain of cheap element-wise ops.

    On a CPU, convolutions are faster outside XLA and nearly everything else is faster inside.
    """
    island: Function = tf.function(function, jit_compile=True, autograph=False)
    return island


def _as_array(argument: Any) -> Any:
    return np.float32(argument) if isinstance(argument, float) else argument
