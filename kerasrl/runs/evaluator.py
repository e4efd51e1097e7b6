"""Evaluation during training, and the best model that it finds."""

from collections.abc import Callable
from pathlib import Path

from absl import logging

from kerasrl import atomic
from kerasrl.envs.task import Task
from kerasrl.policy.play import Evaluation, evaluation_of, play_each_set
from kerasrl.runs.config import RunConfig
from kerasrl.runs.progress import Consumer, Progress
from kerasrl.schedules import periods_between
from kerasrl.seeding import generator
from kerasrl.state import State


def is_due(config: RunConfig, progress: Progress, *, last: bool) -> bool:
    previous = progress.evaluation.step if progress.evaluation else 0
    if last:
        return config.eval_freq > 0 and progress.step > previous
    return periods_between(previous, progress.step, config.eval_freq) > 0


def evaluate(
    config: RunConfig, task: Task, progress: Progress, is_stopping: Callable[[], bool]
) -> Evaluation | None:
    """Play new games, seeded by the step. Training is untouched, so this can be cut and redone."""
    rng, info = generator(config.seed, "evaluation", progress.step), progress.policy.info
    sets = play_each_set(
        progress.policy,
        task,
        config.eval_episodes,
        rng,
        config.threads or 1,
        epsilon=info["eval_epsilon"],
        sample=info["eval_sample"],
        go_on=lambda outputs: not is_stopping(),
    )
    return evaluation_of(progress.step, sets) if sets else None


class BestModel(Consumer):
    """Keeps the model with the highest mean; of equals, the later one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._mean: float | None = None
        self._file = b""

    def on_start(self, progress: Progress) -> None:
        if self._file:
            atomic.write_bytes(self._path, self._file)
        else:
            self._path.unlink(missing_ok=True)

    def on_evaluation(self, progress: Progress, evaluation: Evaluation) -> None:
        if self._mean is None or evaluation.mean >= self._mean:
            try:
                progress.policy.save(self._path)
                self._mean, self._file = evaluation.mean, self._path.read_bytes()
            except OSError as error:
                logging.warning("Cannot write %s (%s).", self._path, error.strerror or error)

    def get_state(self) -> State:
        return {"mean": self._mean, "file": self._file}

    def set_state(self, state: State) -> None:
        self._mean, self._file = state["mean"], state["file"]
