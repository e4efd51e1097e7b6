"""A run's curves on Weights & Biases."""

import os
from pathlib import Path
from typing import Any

from kerasrl.errors import TrainingError, reason_of, warn
from kerasrl.policy.play import Evaluation
from kerasrl.runs.config import RunConfig
from kerasrl.runs.points import Averager, Points, points_of
from kerasrl.runs.progress import Consumer, Progress
from kerasrl.settings.layers import to_json
from kerasrl.side_jobs import SideJob

# How long W&B may take to start or to send the last points, and how long to take one point.
TIME_LIMIT_SECONDS, PATIENCE_SECONDS = 45.0, 10.0

CLUSTER_VARIABLES = ("JOB_ID", "SGE_TASK_ID", "SLURM_JOB_ID", "SLURM_ARRAY_TASK_ID")

# W&B would store the command line, the console and git's remote, and each may hold a key.
_NO_SECRETS: dict[str, Any] = {
    "x_disable_meta": True,
    "console": "off",
    "disable_git": True,
    "disable_code": True,
    "x_save_requirements": False,
}


class Tracker(Consumer):
    """`run_id` is in every checkpoint, so a resumed run goes on as the same W&B run."""

    def __init__(self, config: RunConfig, folder: Path, run_id: str) -> None:
        self._config, self._folder, self._run_id = config, folder, run_id
        self._averager, self._job = Averager(config.log_freq), SideJob(PATIENCE_SECONDS)
        self._run: Any = None
        self._mistake: str | None = None
        self._is_failing = False

    def on_start(self, progress: Progress) -> None:
        self._averager.start(progress)
        problem = SideJob(TIME_LIMIT_SECONDS + PATIENCE_SECONDS).attempt(self._begin)
        if self._mistake:
            raise TrainingError(
                f"W&B cannot start: {self._mistake}. Run `wandb login`, or set WANDB_MODE=offline."
            )
        if problem:
            warn(f"W&B cannot start ({problem}). Training goes on without it.")

    def on_report(self, progress: Progress, metrics: dict[str, float]) -> None:
        if points := self._averager.add(progress, metrics):
            self._log({"step": progress.step, **points})

    def on_evaluation(self, progress: Progress, evaluation: Evaluation) -> None:
        self._log({"step": evaluation.step, **points_of(evaluation)})

    def close(self, progress: Progress, exit_status: int) -> None:
        job = SideJob(TIME_LIMIT_SECONDS + PATIENCE_SECONDS)
        if self._run and (problem := job.attempt(lambda: self._run.finish(exit_code=exit_status))):
            warn(f"W&B did not get all of the run ({problem}). `wandb sync` sends the rest.")

    def _log(self, points: Points) -> None:
        problem = self._run and self._job.attempt(lambda: self._run.log(points))
        if problem and not self._is_failing:
            warn(f"W&B is missing points from step {points['step']:,} on ({problem}).")
        self._is_failing = bool(problem)

    def _begin(self) -> None:
        import wandb  # an extra

        config = self._config
        cluster = {name: os.environ[name] for name in CLUSTER_VARIABLES if name in os.environ}
        options: dict[str, Any] = _NO_SECRETS | {
            "silent": config.quiet,
            "finish_timeout_raises": True,
        }
        options |= {"init_timeout": TIME_LIMIT_SECONDS, "finish_timeout": TIME_LIMIT_SECONDS}
        try:
            run = wandb.init(
                id=self._run_id,
                resume="allow",
                reinit="create_new",
                dir=self._folder,
                project=config.wandb_project,
                group=config.wandb_group,
                tags=config.wandb_tags,
                name=config.wandb_name or default_name(config),
                config={"agent": config.agent, **to_json(config), **cluster},
                allow_val_change=True,
                settings=wandb.Settings(**options),
            )
        except (wandb.errors.UsageError, wandb.errors.AuthenticationError, ValueError) as error:
            self._mistake = reason_of(error)  # no outage, so no reason to train without W&B
            return
        # W&B's own step may never go back, as ours does after a kill.
        run.define_metric("*", step_metric="step")
        self._run = run


def default_name(config: RunConfig) -> str:
    return "-".join([config.env, config.agent, *config.switches()])
