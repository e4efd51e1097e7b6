"""The points of a run's curves, for whatever draws them."""

import statistics

from kerasrl.policy.evaluation import Evaluation
from kerasrl.runs.progress import Progress
from kerasrl.schedules import periods_between

Points = dict[str, float]


class Averager:
    """Every `period` steps: the mean of each metric, and of the episodes that ended."""

    def __init__(self, period: int) -> None:
        self._period = period
        self.values: dict[str, list[float]] = {}

    def start(self, progress: Progress) -> None:
        self._step = progress.step
        self._last_point = (progress.step, progress.seconds)

    def add(self, progress: Progress, metrics: dict[str, float]) -> Points:
        """Adds a report. Returns the means once a period is over, and until then nothing."""
        for name, value in metrics.items():
            self.values.setdefault(f"train/{name}", []).append(value)
        for episode in progress.games:
            self.values.setdefault("episode/score", []).append(episode.score)
            self.values.setdefault("episode/length", []).append(episode.length)
            for key, value in episode.info.items():
                self.values.setdefault(f"info/{key}", []).append(value)
        is_over = periods_between(self._step, progress.step, self._period)
        self._step = progress.step
        if not is_over and progress.step < progress.num_steps:
            return {}
        points = {tag: statistics.fmean(values) for tag, values in self.values.items()}
        steps, seconds = progress.step - self._last_point[0], progress.seconds - self._last_point[1]
        self.values, self._last_point = {}, (progress.step, progress.seconds)
        return points | {"time/steps_per_second": steps / max(seconds, 1e-9)}


def points_of(evaluation: Evaluation) -> Points:
    return {f"eval/{name}": value for name, value in evaluation.summary().items()}
