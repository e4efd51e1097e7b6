"""TensorBoard curves."""

import contextlib
import io
import time
from pathlib import Path
from typing import Any

from kerasrl.loggers.files import FileLogger
from kerasrl.loggers.points import Averager, points_of
from kerasrl.policy.evaluation import Evaluation
from kerasrl.runs.progress import Progress
from kerasrl.state import State


class TensorBoardLogger(FileLogger):
    def __init__(self, directory: Path, period: int) -> None:
        # A TensorBoard that is watching follows only a file with a later name.
        name = f"events.out.tfevents.{time.time_ns()}.kerasrl"
        super().__init__(directory / name, _record(file_version="brain.Event:2"))
        self._averager = Averager(period)

    def on_start(self, progress: Progress) -> None:
        super().on_start(progress)
        for earlier in self.path.parent.glob("events.out.tfevents.*.kerasrl"):
            if earlier != self.path:
                with contextlib.suppress(OSError):
                    earlier.unlink()
        self._averager.start(progress)

    def on_report(self, progress: Progress, metrics: dict[str, float]) -> None:
        if points := self._averager.add(progress, metrics):
            self._write(progress.step, points)

    def on_evaluation(self, progress: Progress, evaluation: Evaluation) -> None:
        self._write(evaluation.step, points_of(evaluation))

    def get_state(self) -> State:
        return super().get_state() | {"values": self._averager.values}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._averager.values = state["values"]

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
