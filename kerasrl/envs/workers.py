"""Simulators in worker processes, for `--env-workers`."""

import contextlib
import dataclasses
import os
import signal
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import ale_py  # noqa: F401 - its ids are registered before the parent's are added
import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from kerasrl.core.errors import InputError, TrainingError, WorkerError, reason_of
from kerasrl.core.processes import ChildProcess, describe_status
from kerasrl.envs.batched import Camera
from kerasrl.envs.stepping import LocalPool, Opener, Pool, Requests

# Importing the user's code and starting a simulator may take as long as this many steps.
START_STEPS = 10
CLOSE_SECONDS = 10.0


class Workers(NamedTuple):
    """How many worker processes to use, the seconds that a step may go unanswered, and where."""

    processes: int = 0
    timeout: float = 0.0
    cluster: str | None = None

    def start_one(self, number: int) -> Any:
        if not self.cluster:
            return ChildProcess(_work, variables={}, own_group=True)
        from kerasrl.core.cluster import RemoteProcess  # Ray is an extra

        return RemoteProcess(_work, self.cluster, number)


NO_WORKERS = Workers()


class Parcel:
    """An object as bytes, with Gymnasium's registry. Classes from a script travel by value."""

    def __init__(self, content: Any) -> None:
        self._env_specs = packed_one_by_one(
            {name: _without_main(spec) for name, spec in gym.registry.items()}
        )
        try:
            self._content = cloudpickle.dumps(content)
        except Exception as error:
            raise InputError(
                f"The environment cannot be sent to a worker process ({reason_of(error)}). Pass "
                "its name, or a function that makes it."
            ) from error

    def open(self) -> Any:
        gym.registry.update(unpacked_one_by_one(self._env_specs))
        return cloudpickle.loads(self._content)


def packed_one_by_one(registry: Mapping[str, Any]) -> dict[str, bytes]:
    """Pickles each entry.

    An entry that cannot travel is left out, since the run most likely does not use it.
    """
    packed = {}
    for name, entry in registry.items():
        with contextlib.suppress(Exception):
            packed[name] = cloudpickle.dumps(entry)
    return packed


def unpacked_one_by_one(packed: Mapping[str, bytes]) -> dict[str, Any]:
    registry = {}
    for name, data in packed.items():
        with contextlib.suppress(Exception):
            registry[name] = cloudpickle.loads(data)
    return registry


def _without_main(spec: EnvSpec) -> EnvSpec:
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        with contextlib.suppress(AttributeError):
            creator: Any = load_env_creator(spec.entry_point)
            return dataclasses.replace(spec, entry_point=creator)
    return spec


def open_pool(opener: Opener, count: int, camera: Camera | None, workers: Workers) -> Pool:
    if workers.processes:
        return WorkerPool(opener, count, camera, workers)
    return LocalPool(opener, count, camera)


class WorkerPool:
    """Deals the simulators out to processes. A failure in any of them raises `WorkerError`."""

    in_workers = True

    def __init__(self, opener: Opener, count: int, camera: Camera | None, workers: Workers) -> None:
        parcel, size = Parcel(opener), min(workers.processes, count)
        self._camera, self._timeout = camera, workers.timeout
        self._processes: list[ChildProcess] = []
        self._order: list[int] = []
        self._has_failed = False
        self._seconds_allowed: dict[int, float] = {}  # to each worker that owes an answer
        try:
            for worker in range(size):
                indices = range(worker, count, size)
                self._processes.append(workers.start_one(worker))
                self._seconds_allowed[worker] = self._timeout * START_STEPS * len(indices)
            for worker, process in enumerate(self._processes):
                process.send((parcel, range(worker, count, size), camera is not None))
            self.receive()
        except BaseException:
            self.close()
            raise

    def send(self, method: str, requests: Requests, steps: int = 1) -> None:
        if self._seconds_allowed or self._has_failed:
            raise WorkerError("The environment's workers were stopped in the middle of a step.")
        shares: dict[int, Requests] = {}
        for index, arguments in requests.items():
            shares.setdefault(index % len(self._processes), {})[index] = arguments
        is_filming = getattr(self._camera, "is_filming", self._camera is not None)
        self._order = list(requests)
        for worker, share in shares.items():
            self._seconds_allowed[worker] = self._timeout * steps * len(share)
            self._processes[worker].send((method, share, is_filming))

    def receive(self) -> Iterable[Any]:
        results: dict[int, Any] = {}
        for worker in list(self._seconds_allowed):
            share, pictures = self._answer_of(worker)
            results |= share
            for picture in pictures:
                assert self._camera
                self._camera.show(_replaying(picture))
        return [results[index] for index in self._order]

    def close(self) -> None:
        for process in self._processes:
            process.send(None)
        for worker, process in enumerate(self._processes):
            process.end(0 if worker in self._seconds_allowed else CLOSE_SECONDS)
        self._processes = []

    def _answer_of(self, worker: int) -> tuple[dict[int, Any], list[Any]]:
        process, seconds = self._processes[worker], self._seconds_allowed[worker]
        try:
            answer = process.receive(seconds)
        except EOFError:
            ending = describe_status(process.end(CLOSE_SECONDS))
            raise WorkerError(f"Environment worker {worker} {ending}.") from None
        except ConnectionError as cause:
            raise WorkerError(f"Environment worker {worker} was lost with its node.") from cause
        except TimeoutError:
            raise WorkerError(
                f"Environment worker {worker} has not answered for {seconds:g} s, so it seems to "
                "hang. If the environment is that slow, raise --env-timeout."
            ) from None
        del self._seconds_allowed[worker]
        if isinstance(answer, _Failure):
            self._has_failed = True
            error = answer.kind(f"In environment worker {worker}: {answer.message}")
            error.add_note(answer.trace)
            raise error
        share, pictures = answer
        return share, pictures


class _Failure(NamedTuple):
    kind: type[Exception]
    message: str
    trace: str


class _Reel:
    """A worker's camera, which keeps each picture, or why there is none, for the parent's."""

    def __init__(self) -> None:
        self.is_filming = False
        self.pictures: list[Any] = []

    def show(self, render: Callable[[], Any]) -> None:
        if self.is_filming:
            try:
                self.pictures.append(np.array(render()))
            except Exception as error:  # noqa: BLE001 - the parent's camera decides what follows
                self.pictures.append(reason_of(error))

    def cut(self) -> None:
        """Does nothing: the parent knows when an episode ends."""


def _replaying(picture: Any) -> Callable[[], Any]:
    def render() -> Any:
        if isinstance(picture, str):
            raise TrainingError(picture)
        return picture

    return render


def _work(parent: Connection) -> None:
    # A scheduler signals every process of a job, and the parent needs its workers while it saves.
    signal.signal(signal.SIGTERM, lambda number, frame: None)
    if hasattr(os, "SCHED_BATCH"):  # so that waking this worker does not keep the next one waiting
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    with contextlib.ExitStack() as cleanup, contextlib.suppress(EOFError):
        try:
            if first := parent.recv():
                _serve(parent, cleanup, *first)
        except Exception as error:  # noqa: BLE001 - whatever the user's environment raises
            kind = InputError if isinstance(error, InputError) else WorkerError
            is_worded = isinstance(error, InputError | TrainingError)
            message = str(error) if is_worded else f"The environment failed: {error!r}."
            parent.send(_Failure(kind, message, traceback.format_exc()))


def _serve(
    parent: Connection,
    cleanup: contextlib.ExitStack,
    parcel: Parcel,
    indices: Sequence[int],
    has_camera: bool,
) -> None:
    reel = _Reel()
    made = parcel.open()(indices, reel if has_camera else None, cleanup)
    simulators = dict(zip(indices, made, strict=True))
    parent.send(({}, []))
    while message := parent.recv():
        method, requests, reel.is_filming = message
        results = {i: getattr(simulators[i], method)(*given) for i, given in requests.items()}
        parent.send((results, reel.pictures))
        reel.pictures = []
