"""A run's curves on Weights & Biases."""

import os
from pathlib import Path
from typing import Any

from kerasrl.errors import TrainingError
from kerasrl.policy.play import Evaluation
from kerasrl.runs.config import RunConfig
from kerasrl.runs.points import Averager, points_of
from kerasrl.runs.progress import Consumer, Progress
from kerasrl.settings.layers import to_json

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
        self._averager = Averager(config.log_freq)

    def on_start(self, progress: Progress) -> None:
        import wandb  # an extra

        config = self._config
        cluster = {name: os.environ[name] for name in CLUSTER_VARIABLES if name in os.environ}
        try:
            self._run = wandb.init(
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
                settings=wandb.Settings(silent=config.quiet, **_NO_SECRETS),
            )
        except (wandb.Error, ValueError) as error:
            raise TrainingError(
                f"W&B cannot start: {str(error).strip().splitlines()[0]} Run `wandb login`, or "
                "set WANDB_MODE=offline."
            ) from None
        # W&B's own step may never go back, as ours does after a kill.
        self._run.define_metric("*", step_metric="step")
        self._averager.start(progress)

    def on_report(self, progress: Progress, metrics: dict[str, float]) -> None:
        if points := self._averager.add(progress, metrics):
            self._run.log({"step": progress.step, **points})

    def on_evaluation(self, progress: Progress, evaluation: Evaluation) -> None:
        self._run.log({"step": evaluation.step, **points_of(evaluation)})

    def close(self, progress: Progress) -> None:
        self._run.finish()


def default_name(config: RunConfig) -> str:
    return "-".join([config.env, config.agent, *config.switches()])
