"""Joins a Ray cluster, and keeps an object on one of its nodes."""

import functools
import logging
import signal
import socket
import threading
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from kerasrl.core.errors import InputError, TrainingError, reason_of

STARTS = 3  # Ray may place an actor on a node whose loss it has yet to notice


def join(address: str) -> None:
    """Connects this process to the cluster, unless it is connected to one."""
    if ray.is_initialized():
        return
    _require_listener(address)
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        if "Version mismatch" in str(error):
            raise TrainingError(
                f"The Ray cluster at {address} cannot be joined. {reason_of(error)}. Install "
                "the same Ray and Python on every machine."
            ) from None
        raise _unreachable(address, reason_of(error)) from None
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)  # Ray's would end a run without saving it


def _require_listener(address: str) -> None:
    """Fails at once if nothing listens at the address, where Ray would try for many minutes."""
    host, _, port = address.rpartition("://")[2].rpartition(":")
    try:
        if host and port.isdecimal():
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, OverflowError) as error:
        raise _unreachable(address, str(error)) from None


def _unreachable(address: str, reason: str) -> TrainingError:
    return TrainingError(
        f"There is no Ray cluster at {address} ({reason}). Start one with `ray start --head`."
    )


def dealt_to_nodes(count: int) -> dict[str, list[int]]:
    """Deals numbers out to the nodes, by their CPUs. Ray's own spreading may put all on one."""
    cpus = {x["NodeID"]: int(x["Resources"].get("CPU", 0)) for x in ray.nodes() if x["Alive"]}
    turns = sorted((i / size, node) for node, size in cpus.items() for i in range(size))
    nodes, shares = [node for _, node in turns] or sorted(cpus), dict[str, list[int]]()
    for number in range(count):
        shares.setdefault(nodes[number % len(nodes)], []).append(number)
    return shares


class RemoteObject:
    """`kind(*arguments)` in a Ray actor, on this node unless that is gone."""

    def __init__(self, node: str, kind: type, *arguments: Any) -> None:
        place = NodeAffinitySchedulingStrategy(node, soft=True)
        # It reserves no CPU, or an evaluation's workers could wait for training's for ever.
        holder: Any = ray.remote(_Holder).options(num_cpus=0, scheduling_strategy=place)
        self._new_actor = functools.partial(holder.remote, kind, *arguments)
        self._actor, self._starts_left = self._new_actor(), STARTS - 1

    def start(self, method: str, *arguments: Any) -> None:
        self._call = (method, *arguments)
        self._outcome = self._actor.call.remote(*self._call)

    def result(self, patience: float) -> Any:
        """Returns or raises what the method has. Raises `ConnectionError` if the actor is lost."""
        try:
            value, error = ray.get(self._outcome, timeout=patience)
        except ray.exceptions.RayError as cause:
            if not self._starts_left or isinstance(cause, TimeoutError):
                raise ConnectionError from cause
            self._actor, self._starts_left = self._new_actor(), self._starts_left - 1
            self.start(*self._call)
            return self.result(patience)
        self._starts_left = 0
        if error:
            raise error
        return value

    def end(self) -> None:
        ray.kill(self._actor)


class _Holder:
    def __init__(self, kind: type, *arguments: Any) -> None:
        self._object = kind(*arguments)

    def call(self, method: str, *arguments: Any) -> tuple[Any, Exception | None]:
        try:
            return getattr(self._object, method)(*arguments), None
        except (InputError, TrainingError) as error:  # Ray would bury their words in its own
            return None, error
