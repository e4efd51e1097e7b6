"""The side of a run that is written down: its folder, its checkpoints and their remote copy."""

import json

from kerasrl import atomic
from kerasrl.checkpoints.manager import CheckpointManager
from kerasrl.checkpoints.uploader import Uploader
from kerasrl.errors import InputError, TrainingError, reason_of, warn
from kerasrl.loggers.base import Logger
from kerasrl.loggers.best_model import BestModel
from kerasrl.loggers.files import EpisodeLogger, EvaluationLogger
from kerasrl.loggers.plot import PlotLogger
from kerasrl.loggers.tensorboard import TensorBoardLogger
from kerasrl.loggers.video import VideoRecorder
from kerasrl.loggers.wandb import WandbLogger
from kerasrl.policy.export import export_saved_model
from kerasrl.policy.metadata import is_export, is_policy_file
from kerasrl.policy.policy import Policy
from kerasrl.runs.folder import make_way
from kerasrl.runs.status import Status, write_status
from kerasrl.state import State
from kerasrl.training.request import Experiment


class Store:
    def __init__(self, experiment: Experiment, checkpoints: CheckpointManager) -> None:
        self._settings, self._stored = experiment.settings, experiment.to_json()
        self.checkpoints, self.folder = checkpoints, checkpoints.folder
        self._uploader = Uploader(checkpoints.remote, checkpoints) if checkpoints.remote else None
        self.recorder: VideoRecorder | None = None
        if self._settings.gym_monitor:
            rate = experiment.env_factory.frames_per_second
            self.recorder = VideoRecorder(self.folder.videos, rate)

    def loggers(self) -> dict[str, Logger]:
        """Returns the loggers that write in the folder, by their names in a checkpoint."""
        settings, folder = self._settings, self.folder
        episodes = EpisodeLogger(folder.episodes, settings.levels, settings.log_info or ())
        scores = EvaluationLogger(folder.scores, settings.levels)
        title = f"{self._stored['agent'].upper()} on {settings.env}, seed {settings.seed}"
        return {
            "episodes": episodes,
            "scores": scores,
            "curves": TensorBoardLogger(folder.tensorboard, settings.log_freq),
            "best": BestModel(folder.best),
            "picture": PlotLogger(folder.learning_curve, title, episodes, scores),
            **({"monitor": self.recorder} if self.recorder else {}),
        }

    def wandb_logger(self) -> Logger:
        return WandbLogger(self._settings, self._stored, self.folder.path, self.checkpoints.run_id)

    def begin(self, step: int) -> None:
        """Makes the first writes. All that can be refused has been by now."""
        self.folder.claim()
        if not self.checkpoints.resumed_from and self.folder.has_results():
            raise InputError(f"Another trainer has just used {self.folder}. Choose another folder.")
        atomic.write_bytes(self.folder.args, (json.dumps(self._stored, indent=2) + "\n").encode())
        write_status(self.folder.status, Status(False, step))

    def save(self, step: int, state: State, *, must_succeed: bool) -> bool:
        """Writes a checkpoint, and returns whether that worked."""
        try:
            self.checkpoints.save(step, state, self._stored)
        except OSError as error:
            problem = (
                f"Cannot save a checkpoint at step {step:,} in {self.folder} "
                f"({reason_of(error)}). The one before it, if any, is intact."
            )
            if must_succeed:
                raise TrainingError(problem) from error
            warn(f"{problem} Training goes on.")
            return False
        self._upload()
        return True

    def save_policy(self, policy: Policy) -> None:
        try:
            make_way(self.folder.final, is_policy_file)
            policy.save(self.folder.final)
            make_way(self.folder.saved_model, is_export)
            export_saved_model(policy.model, policy.info, self.folder.saved_model)
        except OSError as error:
            raise TrainingError(
                f"Cannot write the final model in {self.folder} ({reason_of(error)}). Make room, "
                "and run the same command again."
            ) from error

    def end(self, status: Status) -> None:
        write_status(self.folder.status, status)
        self._upload()

    def close(self, *, wait: bool) -> None:
        if self._uploader:
            self._uploader.close(wait=wait)

    def _upload(self) -> None:
        if self._uploader:
            self._uploader.request()
