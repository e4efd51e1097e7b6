"""The side of a run that is written down: its folder, checkpoints and remote copy."""

import json
from typing import TYPE_CHECKING

from kerasrl import atomic
from kerasrl.envs.backend import Camera
from kerasrl.envs.task import Task
from kerasrl.errors import InputError, TrainingError, reason_of, warn
from kerasrl.policy.files import is_export, is_policy_file
from kerasrl.runs.addresses import remote_address
from kerasrl.runs.checkpoints import Checkpoints
from kerasrl.runs.config import RunConfig
from kerasrl.runs.curves import Curves
from kerasrl.runs.evaluator import BestModel
from kerasrl.runs.folder import RunFolder, make_way
from kerasrl.runs.logs import EpisodeLog, ScoreLog
from kerasrl.runs.monitor import Monitor
from kerasrl.runs.picture import LearningCurve
from kerasrl.runs.progress import Consumer
from kerasrl.runs.remote import Remote
from kerasrl.runs.status import Status, write_status
from kerasrl.runs.tracker import Tracker
from kerasrl.runs.uploader import Uploader
from kerasrl.settings.layers import to_json
from kerasrl.state import State

if TYPE_CHECKING:
    from kerasrl.policy.policy import Policy


class Store:
    def __init__(self, config: RunConfig, task: Task, save_dir: str) -> None:
        self._config = config
        self.folder = RunFolder(save_dir)
        address = remote_address(config)
        self._remote = Remote(address) if address else None
        self.checkpoints = Checkpoints(config, self.folder, self._remote)
        self._uploader: Uploader | None = None
        self._monitor = Monitor(self.folder.videos, task.pictures_per_second)
        self.camera: Camera | None = self._monitor if config.gym_monitor else None

    def load(self) -> State | None:
        if self.folder.checkpoints.is_dir():
            self.folder.claim()
        return self.checkpoints.load_newest()

    def consumers(self) -> dict[str, Consumer]:
        config, folder = self._config, self.folder
        episodes = EpisodeLog(folder.episodes, config.levels)
        scores = ScoreLog(folder.scores, config.levels)
        title = f"{config.agent.upper()} on {config.env}, seed {config.seed}"
        return {
            "episodes": episodes,
            "scores": scores,
            "curves": Curves(folder.tensorboard, config.log_freq),
            "best": BestModel(folder.best),
            "picture": LearningCurve(folder.learning_curve, title, episodes, scores),
            **({"monitor": self._monitor} if config.gym_monitor else {}),
        }

    def tracker(self) -> Consumer:
        return Tracker(self._config, self.folder.path, self.checkpoints.run_id)

    def begin(self, step: int) -> None:
        """The first write. All that can be refused has been by now."""
        self.folder.claim()
        if not self.checkpoints.resumed_from and self.folder.has_results():
            raise InputError(f"Another trainer has just used {self.folder}. Choose another folder.")
        settings = {"agent": self._config.agent, **to_json(self._config)}
        atomic.write_bytes(self.folder.args, (json.dumps(settings, indent=2) + "\n").encode())
        write_status(self.folder.status, Status(False, step))
        if self._remote:
            keep = self._config.keep_checkpoints
            self._uploader = Uploader(self._remote, self.folder, self.checkpoints, keep)

    def save(self, step: int, state: State, *, must_succeed: bool) -> bool:
        """Whether the checkpoint was written."""
        try:
            self.checkpoints.save(step, state)
        except OSError as error:
            problem = (
                f"Cannot save a checkpoint at step {step:,} in {self.folder} "
                f"({reason_of(error)}). The one before it, if any, is intact."
            )
            if must_succeed:
                raise TrainingError(problem) from error
            warn(f"{problem} Training goes on.")
            return False
        self.upload()
        return True

    def save_policy(self, policy: "Policy") -> None:
        from kerasrl.policy.export import export_saved_model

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
        self.upload()

    def upload(self) -> None:
        if self._uploader:
            self._uploader.request()

    def close(self, *, wait: bool) -> None:
        try:
            if self._uploader:
                self._uploader.close(wait=wait)
        finally:
            self.folder.release()
