"""Videos of training games."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from kerasrl.envs.pictures import as_rgb
from kerasrl.errors import reason_of, warn
from kerasrl.runs.progress import Consumer, Progress
from kerasrl.runs.video import Video
from kerasrl.side_jobs import SideJob
from kerasrl.state import State

PATIENCE_SECONDS = 20


class Monitor(Consumer):
    """Films the first environment's games 0, 1, 8, 27, ... 1000, then every 1000th."""

    def __init__(self, directory: Path, pictures_per_second: float) -> None:
        self._directory, self._rate = directory, pictures_per_second
        self._game, self._job = 0, SideJob(PATIENCE_SECONDS)
        self._video: Video | None = None

    def show(self, render: Callable[[], Any]) -> None:
        if not (video := self._video):
            return
        try:
            picture = as_rgb(render())  # on this thread, which has the renderer's context
        except Exception as error:  # noqa: BLE001 - a film is not worth a run
            self._give_up(reason_of(error))
        else:
            self._attempt(lambda: video.add(picture))

    def cut(self) -> None:
        self.finish()
        self._game += 1
        self.begin_game()

    def begin_game(self) -> None:
        game = self._game
        is_filmed = round(game ** (1 / 3)) ** 3 == game if game < 1000 else game % 1000 == 0
        path = self._directory / f"game-{game:06d}.mp4"
        self._video = Video(path, self._rate) if is_filmed else None

    def finish(self) -> None:
        if self._video:
            self._attempt(self._video.finish)

    def on_start(self, progress: Progress) -> None:
        if progress.step == 0:  # a resumed game has lost its beginning
            self.begin_game()

    def close(self, progress: Progress, exit_status: int) -> None:
        self.finish()

    def get_state(self) -> State:
        return {"game": self._game}

    def set_state(self, state: State) -> None:
        self._game = state["game"]

    def _attempt(self, action: Callable[[], None]) -> None:
        if problem := self._job.attempt(action):
            self._give_up(problem)

    def _give_up(self, problem: str) -> None:
        warn(f"Cannot film game {self._game}: {problem}.")
        if self._video:
            SideJob(PATIENCE_SECONDS).attempt(self._video.abandon)
        self._video = None
