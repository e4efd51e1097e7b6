"""Simulators in worker processes, for `--env-workers`."""

import contextlib
import dataclasses
import os
import signal
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import ale_py  # noqa: F401 - its ids are registered before the parent's are added
import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from kerasrl.core.errors import InputError, TrainingError, WorkerError, reason_of
from kerasrl.envs.batched import Camera
from kerasrl.envs.stepping import LocalPool, Opener, Pool, Requests
from kerasrl.envs.worker_groups import Failure, Order, RemoteGroup, WorkerGroup

# Importing the user's code and starting a simulator may take as long as this many steps.
START_STEPS = 10


class Workers(NamedTuple):
    """How many worker processes to use, the seconds that a step may go unanswered, and where."""

    processes: int = 0
    timeout: float = 0.0
    cluster: str | None = None

    def start(self, count: int) -> Iterator[tuple[WorkerGroup | RemoteGroup, Sequence[int]]]:
        """Starts so many workers, and yields each machine's group with their numbers."""
        if not self.cluster:
            yield WorkerGroup(_work, range(count)), range(count)
            return
        from kerasrl.core import cluster  # Ray is an extra

        cluster.join(self.cluster)
        for node, numbers in cluster.dealt_to_nodes(count).items():
            yield RemoteGroup(_work, numbers, node), numbers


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
        parcel, self._size = Parcel(opener), min(workers.processes, count)
        self._camera, self._timeout = camera, workers.timeout
        self.groups: dict[WorkerGroup | RemoteGroup, Sequence[int]] = {}
        self._busy: list[WorkerGroup | RemoteGroup] = []
        self._order: list[int] = []
        try:
            self.groups.update(workers.start(self._size))
            shares = {x: range(x, count, self._size) for x in range(self._size)}
            self._give(parcel, shares, camera is not None, START_STEPS)
            self.receive()
        except BaseException:
            self.close()
            raise

    def send(self, method: str, requests: Requests, steps: int = 1) -> None:
        if self._busy:
            raise WorkerError("The environment's workers were stopped in the middle of a step.")
        shares: dict[int, Requests] = {}
        for index, arguments in requests.items():
            shares.setdefault(index % self._size, {})[index] = arguments
        is_filming = getattr(self._camera, "is_filming", self._camera is not None)
        self._order = list(requests)
        self._give(method, shares, is_filming, steps)

    def receive(self) -> Iterable[Any]:
        answers = [answer for group in self._busy for answer in group.receive()]
        self._busy, results = [], dict[int, Any]()
        for share, pictures in answers:
            results |= share
            for picture in pictures:
                assert self._camera
                self._camera.show(_replaying(picture))
        return [results[index] for index in self._order]

    def close(self) -> None:
        while self.groups:
            self.groups.popitem()[0].close()

    def _give(self, work: Any, shares: Mapping[int, Sized], films: bool, steps: int) -> None:
        """Sends each worker its share of the work, with so many steps' time for each simulator."""
        seconds = self._timeout * steps
        orders = {k: Order((work, x, films), seconds * len(x)) for k, x in shares.items()}
        for group, numbers in self.groups.items():
            if own := {number: orders[number] for number in numbers if number in orders}:
                self._busy.append(group)
                group.send(own)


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
            parent.send(Failure(kind, message, traceback.format_exc()))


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
