"""Joins a Ray cluster, and runs a child process on one of its nodes."""

import contextlib
import logging
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from kerasrl.core.errors import TrainingError, reason_of
from kerasrl.core.processes import ChildProcess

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


def _node_for(number: int) -> str:
    """Deals processes out to the nodes, by their CPUs. Ray's own spreading may put all on one."""
    cpus = {x["NodeID"]: int(x["Resources"].get("CPU", 0)) for x in ray.nodes() if x["Alive"]}
    turns = sorted((i / count, node) for node, count in cpus.items() for i in range(count))
    nodes: list[str] = [node for _, node in turns] or sorted(cpus)
    return nodes[number % len(nodes)]


class RemoteProcess:
    """Works like a `ChildProcess` that answers each message, but is the child of a Ray actor.

    `receive` raises `ConnectionError` if that actor is lost.
    """

    def __init__(self, target: Callable[..., None], address: str, number: int) -> None:
        join(address)
        self._target, self._number = target, number
        self._relay, self._status, self._starts_left = self._new_relay(), 0, STARTS - 1

    def _new_relay(self) -> Any:
        place = NodeAffinitySchedulingStrategy(_node_for(self._number), soft=True)
        # It reserves no CPU, or an evaluation's workers could wait for training's for ever.
        relay: Any = ray.remote(_Relay).options(num_cpus=0, scheduling_strategy=place)
        return relay.remote(self._target)

    def send(self, message: Any) -> None:
        self._message, self._answer = message, self._relay.exchange.remote(message)

    def receive(self, patience: float) -> Any:
        try:
            status, answer = ray.get(self._answer, timeout=patience)
        except ray.exceptions.GetTimeoutError:
            raise TimeoutError from None
        except ray.exceptions.RayError as error:
            if not self._starts_left:
                raise ConnectionError from error
            self._relay, self._starts_left = self._new_relay(), self._starts_left - 1
            self.send(self._message)
            return self.receive(patience)
        self._starts_left = 0
        if status is not None:
            self._status = status
            raise EOFError
        return answer

    def end(self, patience: float = 0.0) -> int:
        self._starts_left = 0
        with contextlib.suppress(EOFError, OSError):
            self.receive(patience)
        ray.kill(self._relay)
        return self._status


class _Relay:
    def __init__(self, target: Callable[..., None]) -> None:
        self._process = ChildProcess(target, variables={}, own_group=True)

    def exchange(self, message: Any) -> tuple[int | None, Any]:
        """Returns the answer, or else the status with which the process has ended."""
        self._process.send(message)
        try:
            return None, self._process.receive(sys.maxsize)
        except EOFError:
            return self._process.end(1.0), None
