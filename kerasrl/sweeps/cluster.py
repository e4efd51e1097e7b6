"""A sweep on a Ray cluster: a task for each run, which Ray places and tries again."""

import logging
import os
import socket
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from kerasrl import atomic
from kerasrl.console import say
from kerasrl.errors import TrainingError, reason_of
from kerasrl.runs.folder import RunFolder
from kerasrl.runs.signals import StopSignals
from kerasrl.sweeps.board import Board
from kerasrl.sweeps.cell import Cell, Outcome
from kerasrl.sweeps.process import LOG, Training

RETRIES = 5
POLL_SECONDS = 1.0


class KilledError(Exception):
    """A trainer was ended from outside, as when its node shuts down."""


class Ending(NamedTuple):
    outcome: Outcome
    files: dict[str, bytes]  # the run's results, if the sweep's own folder is on another disk


class Mailbox:
    """Where tasks leave their step counts, and learn that the sweep is stopping."""

    def __init__(self) -> None:
        self._steps: dict[str, int] = {}
        self._is_stopping = False

    def post(self, name: str, step: int) -> bool:
        self._steps[name] = step
        return self._is_stopping

    def collect(self, is_stopping: bool) -> dict[str, int]:
        steps, self._steps, self._is_stopping = self._steps, {}, is_stopping
        return steps


def train_on_node(cell: Cell, root: str, token: str, mailbox: Any) -> Ending:
    def is_stopping(step: int) -> bool:
        # Not `ray.get`, during which Ray would hand this run's CPUs to another.
        return bool(mailbox.post.remote(cell.name, step).future().result())

    if is_stopping(0):
        return Ending(Outcome("stopped"), {})
    folder = Path(os.path.expandvars(root)).expanduser() / cell.name
    # Ray narrows the list for a task that has GPUs, and leaves it whole for one that has none.
    training = Training(cell, folder, {} if cell.gpus else {"CUDA_VISIBLE_DEVICES": ""})

    def on_step(step: int) -> None:
        if is_stopping(step):
            training.stop()

    outcome = training.follow(on_step)
    if outcome.was_killed:
        raise KilledError(outcome.message)
    if (folder.parent / token).exists():
        return Ending(outcome, {})
    files = [*RunFolder(folder).results(), folder / LOG]
    return Ending(outcome, {p.relative_to(folder).as_posix(): p.read_bytes() for p in files})


class RayRunner:
    def __init__(self, cells: Sequence[Cell], address: str, node_dir: str | None) -> None:
        self._node_dir = node_dir
        _require_listener(address)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, ValueError, RuntimeError) as error:
            if "Version mismatch" in str(error):
                raise TrainingError(
                    f"The Ray cluster at {address} cannot be joined. {reason_of(error)}. Install "
                    "the same Ray and Python on every machine."
                ) from None
            raise _unreachable(address, reason_of(error)) from None
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        for cell in cells:
            wanted = {"CPU": cell.cpus, "GPU": cell.gpus or 0, "memory": cell.memory}
            if not any(all(node.get(k, 0) >= x for k, x in wanted.items()) for node in nodes):
                say(
                    f"No node has the {cell.cpus} CPUs, {cell.gpus or 0:g} GPUs and "
                    f"{cell.memory / 1e9:.1f} GB that {cell.name} needs. It waits for one to join."
                )
                break

    def run(self, board: Board, signals: StopSignals) -> None:
        # A node that can see this file shares the sweep's disk, and need send nothing back.
        token = board.save_dir / f".sweep-{uuid.uuid4().hex}"
        token.touch()
        try:
            self._run(board, signals, token.name)
        finally:
            token.unlink()
            ray.shutdown()

    def _run(self, board: Board, signals: StopSignals, token: str) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
        lasting = {"num_cpus": 0, "max_restarts": -1, "max_task_retries": -1}
        mailbox: Any = ray.remote(Mailbox).options(scheduling_strategy=here, **lasting).remote()
        task: Any = ray.remote(train_on_node)
        root = self._node_dir or str(board.save_dir.absolute())
        cells = {
            task.options(
                name=cell.name,
                num_cpus=cell.cpus,
                num_gpus=cell.gpus or 0,
                memory=cell.memory,
                max_retries=RETRIES,
                retry_exceptions=[KilledError],
            ).remote(cell, root, token, mailbox): cell
            for cell in board.to_do()
        }
        while cells:
            ended, _ = ray.wait(list(cells), timeout=POLL_SECONDS)
            for name, step in ray.get(mailbox.collect.remote(bool(signals.received))).items():
                board.note(name, step)
            for reference in ended:
                cell = cells.pop(reference)
                board.end(cell, _collect(reference, board.folder(cell)))
            if signals.received:
                for reference in [r for r, cell in cells.items() if not board.is_running(cell)]:
                    ray.cancel(reference)
                    del cells[reference]
            board.show()


def _collect(reference: Any, folder: Path) -> Outcome:
    try:
        ending: Ending = ray.get(reference)
        for name, content in ending.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            atomic.write_bytes(folder / name, content)
    except (ray.exceptions.RayError, OSError) as error:
        return Outcome("failed", str(getattr(error, "cause", error)).strip().splitlines()[0])
    return ending.outcome


def _require_listener(address: str) -> None:
    """Ray itself would try for many minutes."""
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
