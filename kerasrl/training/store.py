"""The side of a run that is written down: its folder, its checkpoints and their remote copy."""

import json
import shlex
import tempfile
from pathlib import Path

from kerasrl import atomic
from kerasrl.checkpoints.manager import CheckpointManager
from kerasrl.checkpoints.uploader import Uploader
from kerasrl.config.files import read_table
from kerasrl.config.stored import contradictions
from kerasrl.errors import InputError, TrainingError, reason_of, warn
from kerasrl.loggers.base import Logger
from kerasrl.loggers.best_model import BestModel
from kerasrl.loggers.files import EpisodeLogger, EvaluationLogger
from kerasrl.loggers.plot import PlotLogger
from kerasrl.loggers.tensorboard import TensorBoardLogger
from kerasrl.loggers.video import VideoRecorder
from kerasrl.loggers.wandb import WandbLogger
from kerasrl.policy.export import export_saved_model
from kerasrl.policy.metadata import STAMP, is_export, read_info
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
        self.has_final_policy = False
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
            "best": BestModel(folder.best, self._stamp(folder.best)),
            "picture": PlotLogger(folder.learning_curve, title, episodes, scores),
            **({"monitor": self.recorder} if self.recorder else {}),
        }

    def wandb_logger(self) -> Logger:
        return WandbLogger(self._settings, self._stored, self.folder.path, self.checkpoints.run_id)

    def require_savable(self, policy: Policy) -> None:
        """Refuses before training a network of the user's that would end its run unsaved."""
        with tempfile.TemporaryDirectory() as folder:
            try:
                policy.save(Path(folder, "untrained.keras"))
                policy.export(Path(folder, "export"))
            except InputError as error:
                raise InputError(f"{error} Or train without a save_dir.") from error

    def begin(self, step: int) -> None:
        """Makes the first writes. All that can be refused has been by now."""
        self.folder.claim()
        if not self.checkpoints.resumed_from and self.folder.has_results():
            raise InputError(f"Another trainer has just used {self.folder}. Choose another folder.")
        make_way(self.folder.args, self._are_own_settings)
        atomic.write_bytes(self.folder.args, (json.dumps(self._stored, indent=2) + "\n").encode())
        write_status(self.folder.status, Status(False, step))
        self.has_final_policy = self.folder.final.is_file() and atomic.is_replaceable(
            self.folder.final, self._is_own_final
        )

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
            make_way(self.folder.final, self._is_own_final)
            policy.write(self.folder.final, self._stamp(self.folder.final))
            make_way(self.folder.saved_model, is_export)
            export_saved_model(policy.model, policy.info, self.folder.saved_model)
        except OSError as error:
            raise TrainingError(
                f"Cannot write the final model in {self.folder} ({reason_of(error)}). Make room, "
                "and run the same command again."
            ) from error

    def hints(self) -> str:
        """Returns the end of a sentence that says what can be done with the saved run."""
        folder = shlex.quote(str(self.folder))
        return (
            f" and saved, with a SavedModel in {self.folder.saved_model}.\n"
            f"To watch it: kerasrl watch {folder}\n"
            f"To resume, use --save-dir {folder}"
        )

    def end(self, status: Status) -> None:
        write_status(self.folder.status, status)
        self._upload()

    def close(self, *, wait: bool) -> None:
        if self._uploader:
            self._uploader.close(wait=wait)

    def _stamp(self, path: Path) -> str:
        return f"{self.checkpoints.run_id}/{path.name}"

    def _is_own_final(self, path: Path) -> bool:
        resumed, stamp = self.checkpoints.resumed_from, read_info(path).get(STAMP)
        is_before_stamps = resumed and resumed["format_version"] < 3 and stamp is None
        return bool(is_before_stamps or stamp == self._stamp(path))

    def _are_own_settings(self, path: Path) -> bool:
        """Returns whether the file is as a run left it, as far as no command could change it."""
        resumed = self.checkpoints.resumed_from
        return not resumed or not contradictions(self._settings, read_table(path))

    def _upload(self) -> None:
        if self._uploader:
            self._uploader.request()
