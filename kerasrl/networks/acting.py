"""Chooses the fastest way to run a network on the observations of each step."""

import contextlib
from typing import Any

from kerasrl.compute.devices import device_name
from kerasrl.compute.graphs import Compiled, Function
from kerasrl.compute.numpy_graphs import NumpyGraph, UnsupportedError
from kerasrl.networks.network import Network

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
