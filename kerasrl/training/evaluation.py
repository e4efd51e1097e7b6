"""Evaluation during training."""

from collections.abc import Callable

from kerasrl.policy.evaluation import Evaluation, evaluation_of
from kerasrl.policy.play import play_each_set
from kerasrl.runs.progress import Progress
from kerasrl.schedules import periods_between
from kerasrl.seeding import generator
from kerasrl.training.request import Experiment


def is_evaluation_due(eval_freq: int, progress: Progress, *, last: bool) -> bool:
    previous = progress.evaluation.step if progress.evaluation else 0
    if last:
        return eval_freq > 0 and progress.step > previous
    return periods_between(previous, progress.step, eval_freq) > 0


def evaluate(
    experiment: Experiment, progress: Progress, is_stopping: Callable[[], bool]
) -> Evaluation | None:
    """Plays new episodes, seeded by the step. Training is untouched, so this can be redone."""
    settings, info = experiment.settings, progress.policy.info
    sets = play_each_set(
        progress.policy,
        experiment.env_factory,
        settings.eval_episodes,
        generator(settings.seed, "evaluation", progress.step),
        settings.threads,
        quiet=settings.quiet,
        epsilon=info["eval_epsilon"],
        sample=info["eval_sample"],
        go_on=lambda outputs: not is_stopping(),
    )
    return evaluation_of(progress.step, sets) if sets else None
