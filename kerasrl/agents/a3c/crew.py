"""The worker processes, as the parent sees them: start, listen, replace, stop."""

import contextlib
import multiprocessing
import queue
import sys
import threading
import types
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from kerasrl.agents.a3c.job import Job
from kerasrl.agents.a3c.shared import Shared
from kerasrl.agents.a3c.worker import Start, work
from kerasrl.envs.batched import Game
from kerasrl.errors import TrainingError, warn

MAX_FAILED_STARTS = 3
STOP_SECONDS = 60.0


class Worker(NamedTuple):
    process: BaseProcess
    connection: Connection
    listener: threading.Thread
    steps_at_start: int


class Crew:
    def __init__(self, job: Job, make_start: Callable[[], Start], shared: Shared) -> None:
        self._job, self._make_start, self._shared = job, make_start, shared
        self._size = size = job.config.num_envs
        self._messages: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        self._workers: dict[int, Worker] = {}
        self._failed_starts = [0] * size

    def keep_running(self) -> None:
        """Start each worker that has not been started, or has died."""
        for index in range(self._size):
            if worker := self._workers.get(index):
                # In this order, since a worker also ends when the last step has been taken.
                if worker.process.is_alive() or self._shared.step >= self._job.config.num_steps:
                    continue
                self._note_death(index, worker)
            self._workers[index] = self._start(index)

    def news(self) -> tuple[list[Game], dict[str, float]]:
        """The games finished since the last call, and the latest metrics."""
        games: list[Game] = []
        metrics: dict[str, float] = {}
        while not self._messages.empty():
            index, message = self._messages.get()
            if isinstance(message, str):
                raise TrainingError(f"Worker {index} stopped the run. {message}")
            games += message[0]
            metrics = message[1]
        return games, metrics

    def close(self, *, gently: bool) -> None:
        """`gently` gives the workers time to finish the files that they write."""
        for worker in self._workers.values():
            with contextlib.suppress(OSError):
                worker.connection.send("stop")
        for worker in self._workers.values():
            worker.process.join(STOP_SECONDS if gently else 0)
            worker.process.kill()
            worker.process.join()
            worker.listener.join()
            worker.connection.close()
        self._workers.clear()

    def _start(self, index: int) -> Worker:
        context = multiprocessing.get_context("spawn")  # a fork after TensorFlow has run hangs
        ours, theirs = context.Pipe()
        arguments = (self._job, self._make_start(), self._shared, index, theirs)
        process = context.Process(target=work, args=arguments, daemon=True)
        steps = self._shared.steps_of(index)
        with _main_hidden():
            process.start()
        theirs.close()
        # A thread drains the pipe, so a worker never waits while the parent evaluates or saves.
        listener = threading.Thread(target=self._listen, args=(index, ours), daemon=True)
        listener.start()
        return Worker(process, ours, listener, steps)

    def _listen(self, index: int, connection: Connection) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                self._messages.put((index, connection.recv()))

    def _note_death(self, index: int, worker: Worker) -> None:
        worker.listener.join()
        worker.connection.close()
        code = worker.process.exitcode or 0
        if not code:  # it meant to end, and so would the next
            self.news()  # which raises the worker's own error, if it sent one
            raise TrainingError(
                f"Worker {index} exited with status 0 before the run was over. Does the "
                "environment call exit()?"
            )
        how = f"was killed by signal {-code}" if code < 0 else f"crashed with status {code}"
        has_worked = self._shared.steps_of(index) > worker.steps_at_start
        self._failed_starts[index] = 0 if has_worked else self._failed_starts[index] + 1
        if self._failed_starts[index] >= MAX_FAILED_STARTS:
            raise TrainingError(
                f"Worker {index} {how} before its first update, {MAX_FAILED_STARTS} times in a row."
            )
        warn(f"Worker {index} {how}. Starting another in its place.")


@contextlib.contextmanager
def _main_hidden() -> Iterator[None]:
    """A spawned process would run the user's script again. Workers need nothing from it."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
