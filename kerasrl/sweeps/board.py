"""Where each run of a sweep stands, on disk and on screen."""

import collections
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from kerasrl import atomic
from kerasrl.console import LINE_SECONDS, say
from kerasrl.errors import reason_of, warn
from kerasrl.runs.folder import RunFolder, saved_step_of
from kerasrl.runs.marker import MARKER, read_marker, write_marker
from kerasrl.sweeps.cell import Cell, Outcome
from kerasrl.sweeps.lock import SweepLock, in_use


class Board:
    def __init__(self, cells: Sequence[Cell], save_dir: Path) -> None:
        self.cells, self.save_dir = cells, save_dir
        self.outcomes = {c.name: Outcome("finished") for c in cells if self._was_finished(c)}
        self._steps = {cell.name: saved_step_of(self.folder(cell)) for cell in cells}
        self._running: set[str] = set()
        self._bar: Any = None
        self._lock = SweepLock(save_dir)

    def folder(self, cell: Cell) -> Path:
        return self.save_dir / cell.name

    def to_do(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.name not in self.outcomes]

    def is_running(self, cell: Cell) -> bool:
        return cell.name in self._running

    def status(self, cell: Cell) -> str:
        if outcome := self.outcomes.get(cell.name):
            return outcome.status
        return "running" if self.is_running(cell) else "waiting"

    def steps(self, cell: Cell) -> int:
        is_done = self.status(cell) == "finished"
        return cell.num_steps if is_done else min(self._steps[cell.name], cell.num_steps)

    def require_idle(self) -> None:
        """Refuses, before anything is written, to touch a run that another process has."""
        for cell in self.to_do():
            atomic.require_replaceable(
                self.folder(cell) / MARKER,
                lambda path: bool(read_marker(path.parent)),
                "choose another --save-dir",
            )
            if RunFolder(self.folder(cell)).is_in_use():
                raise in_use(self.folder(cell))

    def begin(self) -> None:
        self._lock.acquire([cell.name for cell in self.to_do()])
        for cell in self.to_do():
            self._mark(cell, "waiting", "")
        self._started_at = self._shown_at = time.monotonic()
        self._steps_at_start = sum(map(self.steps, self.cells))
        say(f"{len(self.cells)} runs in {self.save_dir}, {len(self.outcomes)} finished already")
        if sys.stderr.isatty():
            form = "{percentage:3.0f}%|{bar}| {desc}"
            self._bar = tqdm(total=1.0, bar_format=form, dynamic_ncols=True)

    def note(self, name: str, step: int) -> None:
        if name not in self.outcomes:
            self._running.add(name)
            self._steps[name] = step or self._steps[name]

    def end(self, cell: Cell, outcome: Outcome) -> None:
        self._running.discard(cell.name)
        self.outcomes[cell.name] = outcome
        say(f"{cell.name} {outcome.status}. {outcome.message}".strip())
        try:
            self._mark(cell, outcome.status, outcome.message)
        except OSError as error:
            warn(f"Cannot write in {self.folder(cell)} ({reason_of(error)}).")

    def show(self) -> None:
        now = time.monotonic()
        if self._bar is None and now - self._shown_at < LINE_SECONDS:
            return
        self._shown_at = now
        counts = collections.Counter(map(self.status, self.cells))
        done, total = sum(map(self.steps, self.cells)), sum(c.num_steps for c in self.cells)
        to_go = sum(cell.num_steps - self.steps(cell) for cell in self.to_do())
        speed = (done - self._steps_at_start) / (now - self._started_at)
        left = tqdm.format_interval(to_go / speed) if speed > 0 else "?"
        runs = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
        text = f"{runs} | {max(speed, 0):,.0f} steps/s | {left} left"
        if self._bar is None:
            say(f"{100 * done / total:5.1f}% | {text}")
        else:
            self._bar.n = done / total
            self._bar.set_description_str(text)

    def close(self) -> None:
        self._lock.release()
        if self._bar is not None:
            self._bar.close()

    def _mark(self, cell: Cell, status: str, message: str) -> None:
        write_marker(self.folder(cell), status, message, {"agent": cell.agent, **cell.resolved})

    def _was_finished(self, cell: Cell) -> bool:
        marker = read_marker(self.folder(cell))
        return (
            marker.get("status") == "finished"
            and marker["settings"].get("num_steps") == cell.num_steps
            and RunFolder(self.folder(cell)).final.is_file()
        )
