"""TensorBoard curves."""

import io
import statistics
import time
from pathlib import Path
from typing import Any

from kerasrl.policy.play import Evaluation
from kerasrl.runs.logs import LogFile
from kerasrl.runs.progress import Progress
from kerasrl.schedules import periods_between
from kerasrl.state import State


class Curves(LogFile):
    """A point every `period` steps: the mean of each metric, and of the games that ended."""

    def __init__(self, directory: Path, period: int) -> None:
        # A TensorBoard that is watching follows only a file with a later name.
        name = f"events.out.tfevents.{time.time_ns()}.kerasrl"
        super().__init__(directory / name, _record(file_version="brain.Event:2"))
        self._period = period
        self._step = 0
        self._values: dict[str, list[float]] = {}

    def on_start(self, progress: Progress) -> None:
        super().on_start(progress)
        for earlier in self.path.parent.glob("events.out.tfevents.*.kerasrl"):
            if earlier != self.path:
                earlier.unlink()
        self._step = progress.step
        self._last_point = (progress.step, progress.seconds)

    def on_report(self, progress: Progress, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            self._values.setdefault(f"train/{name}", []).append(value)
        for game in progress.games:
            self._values.setdefault("episode/score", []).append(game.score)
            self._values.setdefault("episode/length", []).append(game.length)
        is_last = progress.step >= progress.num_steps
        if periods_between(self._step, progress.step, self._period) or is_last:
            points = {tag: statistics.fmean(values) for tag, values in self._values.items()}
            step, seconds = self._last_point
            points["time/steps_per_second"] = (progress.step - step) / max(
                progress.seconds - seconds, 1e-9
            )
            self._write(progress.step, points)
            self._values, self._last_point = {}, (progress.step, progress.seconds)
        self._step = progress.step

    def on_evaluation(self, progress: Progress, evaluation: Evaluation) -> None:
        names = ("mean", "median", "stdev")
        self._write(evaluation.step, {f"eval/{name}": getattr(evaluation, name) for name in names})

    def get_state(self) -> State:
        return super().get_state() | {"values": self._values}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._values = state["values"]

    def _write(self, step: int, points: dict[str, float]) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in points.items()]
        self.append(_record(step=step, summary={"value": values}))


def _record(**event: Any) -> bytes:
    # Imported late: TensorBoard loads TensorFlow, which must be started quietly first.
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    record = io.BytesIO()
    RecordWriter(record).write(Event(wall_time=time.time(), **event).SerializeToString())
    return record.getvalue()
