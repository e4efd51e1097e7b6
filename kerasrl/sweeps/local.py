"""A sweep on this machine: as many runs at once as its cores, GPUs and memory allow."""

import contextlib
import os
import queue
import threading
from collections.abc import Sequence
from typing import NamedTuple

from kerasrl.errors import InputError
from kerasrl.machine import available_cores, available_memory
from kerasrl.runs.signals import StopSignals
from kerasrl.sweeps.board import Board
from kerasrl.sweeps.cell import Cell, Outcome
from kerasrl.sweeps.process import Training

POLL_SECONDS = 0.5


class Place(NamedTuple):
    cell: Cell
    gpu: str | None


class Machine:
    """What is left of this machine while runs have parts of it."""

    def __init__(self, jobs: int | None) -> None:
        self._jobs, self._cores, self._memory = jobs, available_cores(), available_memory()
        self._gpus = [gpu for gpu in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if gpu]
        self.taken: list[Place] = []

    def require_room(self, cell: Cell) -> None:
        if cell.memory > self._memory:
            raise InputError(
                f"The run {cell.name} needs {cell.memory / 1e9:,.1f} GB of memory, and "
                f"{self._memory / 1e9:,.1f} GB is available. Make it smaller, or use --ray."
            )
        if cell.gpus and not self._gpus:
            raise InputError("[resources] asks for GPUs. List them in CUDA_VISIBLE_DEVICES.")

    def take(self, cell: Cell) -> Place | None:
        """A run that wants more cores than there are gets the machine to itself."""
        cells = [cell, *(place.cell for place in self.taken)]
        if self._jobs:
            is_full = len(cells) > self._jobs
        else:
            is_full = len(cells) > 1 and sum(each.cpus for each in cells) > self._cores
        if is_full or sum(each.memory for each in cells) > self._memory:
            return None
        gpu = min(self._gpus, key=self._load) if cell.gpus else None
        if gpu and self._load(gpu) + (cell.gpus or 0) > 1 + 1e-9:
            return None
        self.taken.append(Place(cell, gpu))
        return self.taken[-1]

    def _load(self, gpu: str) -> float:
        return sum(place.cell.gpus or 0 for place in self.taken if place.gpu == gpu)


class LocalRunner:
    def __init__(self, cells: Sequence[Cell], jobs: int | None) -> None:
        self._machine = Machine(jobs)
        for cell in cells:
            self._machine.require_room(cell)
        self._ended: queue.SimpleQueue[tuple[Place, Outcome]] = queue.SimpleQueue()
        self._running: dict[str, Training] = {}

    def run(self, board: Board, signals: StopSignals) -> None:
        waiting, is_stopping = board.to_do()[::-1], False
        while waiting or self._machine.taken:
            if signals.received and not is_stopping:
                waiting, is_stopping = [], True
                for training in self._running.values():
                    training.stop()
            while waiting and (place := self._machine.take(waiting[-1])):
                waiting.pop()
                self._start(place, board)
            with contextlib.suppress(queue.Empty):
                place, outcome = self._ended.get(timeout=POLL_SECONDS)
                self._machine.taken.remove(place)
                self._running.pop(place.cell.name, None)
                board.end(place.cell, outcome)
            board.show()

    def _start(self, place: Place, board: Board) -> None:
        cell = place.cell
        variables = {} if cell.gpus is None else {"CUDA_VISIBLE_DEVICES": place.gpu or ""}
        try:
            training = Training(cell, board.folder(cell), variables)
        except OSError as error:
            self._ended.put((place, Outcome("failed", f"It cannot start: {error}.")))
            return

        def follow() -> None:
            self._ended.put((place, training.follow(lambda step: board.note(cell.name, step))))

        self._running[cell.name] = training
        board.note(cell.name, 0)
        threading.Thread(target=follow, daemon=True).start()
