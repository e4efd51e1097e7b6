"""Evaluation during training."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import Any

from kerasrl.config.environment import DEFAULT_EPISODE_STEPS
from kerasrl.config.run import RunSettings
from kerasrl.core.console import counted, format_score, heartbeat, say
from kerasrl.core.errors import warn
from kerasrl.core.schedules import periods_between
from kerasrl.core.seeding import generator
from kerasrl.envs.batched import BatchedEnv
from kerasrl.envs.stepping import SimulatorBackend
from kerasrl.policy.evaluation import Evaluation, evaluation_of
from kerasrl.policy.opponents import PastSelves, opponents_for
from kerasrl.policy.play import envs_for, play_each_set
from kerasrl.training.estimation import estimate
from kerasrl.training.experiment import Experiment
from kerasrl.training.loggers.console import is_in_notebook
from kerasrl.training.progress import Progress

# A young policy often stands still, as by never serving in Breakout, until a random action comes.
EARLY_EPSILON = 0.01
TRIAL_STEPS = 1_000  # a shorter run in which no episode ends says nothing about the rewards


class Evaluator:
    """Plays new episodes when an evaluation is due.

    They are seeded by the step, and training is untouched, so an evaluation can be redone.

    Attributes:
        borrows_env: Whether there is only the training environment to play, between its episodes.
        pool: In self-play, the policy's past selves.
    """

    def __init__(self, experiment: Experiment, is_stopping: Callable[[], bool]) -> None:
        self._experiment, self._is_stopping = experiment, is_stopping
        self._settings, self._factory = experiment.settings, experiment.eval_factory
        self.borrows_env = False
        self.pool: PastSelves | None = None

    def attach(self, envs: BatchedEnv, evaluate: Callable[[], None]) -> None:
        """Has `envs` call `evaluate` between episodes, if other environments would disturb them."""
        settings = self._settings
        count = settings.num_envs + envs_for(settings.eval_episodes)
        is_here = settings.eval_freq and not settings.env_workers
        if (
            isinstance(envs.backend, SimulatorBackend)
            and is_here
            and self._factory.interferes_with(self._experiment.env_factory, count)
        ):
            envs.backend.between_episodes, self.borrows_env = evaluate, True

    def require_envs(self) -> None:
        """Refuses now if its environments would fail to start later."""
        if self._settings.eval_freq and not self.borrows_env and self._factory.can_copy():
            activity = "Trying the environments for evaluation..."
            with heartbeat(lambda: activity, quiet=self._settings.quiet):
                self._factory.require_envs(envs_for(self._settings.eval_episodes))

    def evaluate_if_due(self, progress: Progress, *, last: bool) -> Evaluation | None:
        """Returns None if none is due, or if the run is told to stop meanwhile."""
        if self._is_stopping() or not is_evaluation_due(self._settings, progress, last=last):
            return None
        if not self._factory.can_play:
            return self._estimate(progress)
        result = self._play(progress, opponents_for(progress.policy, self._factory, None))
        if not (result and self.pool is not None):
            return result
        against_pool = self._play(progress, self.pool.for_evaluation())
        return against_pool and dataclasses.replace(result, pool=dataclasses.asdict(against_pool))

    def _play(self, progress: Progress, opponents: Any) -> Evaluation | None:
        settings, info, step = self._settings, progress.policy.info, progress.step
        is_early = settings.first_eval and step < min(settings.eval_freq, settings.num_steps)
        with self._factory.lent() if self.borrows_env else contextlib.nullcontext():
            sets = play_each_set(
                progress.policy,
                self._factory,
                settings.eval_episodes,
                generator(settings.seed, "evaluation", step),
                settings.threads,
                quiet=settings.quiet or is_in_notebook(),  # where lines would pile up under the bar
                workers=self._experiment.workers,
                opponents=opponents,
                epsilon=max(info["eval_epsilon"], EARLY_EPSILON if is_early else 0),
                sample=info["eval_sample"],
                go_on=lambda outputs: not self._is_stopping(),
            )
        return evaluation_of(step, sets) if sets else None

    def _estimate(self, progress: Progress) -> Evaluation:
        settings, data = self._settings, self._experiment.datasets["offline"]
        with heartbeat(lambda: "Estimating the policy's return...", quiet=settings.quiet):
            result = estimate(progress.policy, data, seed=settings.seed)
        if not settings.quiet:
            say(f"Estimate at step {progress.step:,}: {result}")
        return Evaluation(progress.step, result.values, is_estimate=True)


def is_evaluation_due(settings: RunSettings, progress: Progress, *, last: bool) -> bool:
    previous, period = progress.evaluation.step if progress.evaluation else 0, settings.eval_freq
    if last:
        return period > 0 and progress.step > previous
    if first := settings.first_eval:
        doubled = first << (previous // first).bit_length()
        if doubled < period and doubled <= progress.step:
            return True
    return periods_between(previous, progress.step, period) > 0


def warn_if_no_better_than_random(experiment: Experiment, progress: Progress) -> None:
    """Compares the last evaluation with the published random play or the run's own first episodes.

    The warning names the likeliest causes, of which the first is a reward that never varied.
    """
    settings, factory, result = experiment.settings, experiment.eval_factory, progress.evaluation
    # An Atari game has a time limit already, and an offline run plays no training episodes.
    may_be_endless = not (progress.episodes or factory.rom or getattr(settings, "offline", None))
    seek = "more steps" if getattr(settings, "novelty", None) else "--novelty 1 with dqn or ppo"
    find_goal = f"try {seek}, or demonstrations= with dqn, sac or td3"
    # Where every step pays the same, as for staying upright, the episodes' lengths still differ.
    scores = {*progress.first_scores, *progress.recent_scores}
    if (
        len(progress.first_rewards) == 1
        and len(scores) < 2
        and (scores or progress.step >= TRIAL_STEPS)
    ):
        endless = " No episode has ended: if none can, set max_episode_steps." * may_be_endless
        warn(
            f"Every step paid {progress.first_rewards[0]:g}, so there was nothing to learn from. "
            f"If the task has a distant goal, {find_goal}.{endless}"
        )
        return
    if result is None or result.step < progress.step:
        return
    if may_be_endless and min(result.lengths, default=0) >= DEFAULT_EPISODE_STEPS:
        warn(
            "No episode has ended, in training or in evaluation. If the task has a goal, the "
            f"policy never found it: {find_goal}. If it has none, set max_episode_steps."
        )
        return
    if references := factory.reference_scores:
        level, margin = references[0], result.stdev / math.sqrt(len(result.scores))
    elif progress.first_scores and factory is experiment.env_factory and not settings.init_from:
        first = Evaluation(0, progress.first_scores)  # which were played next to at random
        level = first.mean
        margin = math.hypot(*(x.stdev / math.sqrt(len(x.scores)) for x in (first, result)))
    else:
        return
    if result.mean > level + margin:
        return
    causes = [f"{progress.step:,} steps are too few"]
    if len(set(progress.recent_scores)) == 1:
        causes.insert(
            0, f"every recent episode scored the same, so the reward is too sparse ({find_goal})"
        )
    elif may_be_endless:
        causes.insert(0, "no training episode has ended, so set max_episode_steps")
    if not (factory.rom or settings.normalize_observations):
        causes.append("the observations are not scaled (normalize_observations)")
    if not (settings.clip_rewards or settings.normalize_rewards):
        causes.append("the rewards are not scaled (normalize_rewards)")
    if not factory.rom:
        causes.append("the observation lacks something that the reward depends on (frame_stack)")
    episodes = counted(len(result.scores), "episode")
    noise = f", within the noise of {episodes}" if result.mean > level else ""
    warn(
        f"The policy scores {format_score(result.mean)}, which is no better than random play "
        f"({format_score(level)}){noise}. The likeliest causes: {'; '.join(causes)}."
    )
