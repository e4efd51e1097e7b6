"""Videos of training games."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from absl import logging

from kerasrl.runs.progress import Consumer, Progress
from kerasrl.runs.video import Video
from kerasrl.state import State


class Monitor(Consumer):
    """Films the first environment's games 0, 1, 8, 27, ... 1000, then every 1000th."""

    def __init__(self, directory: Path, pictures_per_second: float) -> None:
        self._directory, self._rate = directory, pictures_per_second
        self._game = 0
        self._video: Video | None = None

    def show(self, render: Callable[[], Any]) -> None:
        if video := self._video:
            self._attempt(lambda: video.add(np.asarray(render())))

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

    def close(self, progress: Progress) -> None:
        self.finish()

    def get_state(self) -> State:
        return {"game": self._game}

    def set_state(self, state: State) -> None:
        self._game = state["game"]

    def _attempt(self, action: Callable[[], None]) -> None:
        """A video is not worth a run."""
        try:
            action()
        except OSError as error:
            logging.warning("Cannot film game %d: %s", self._game, str(error).splitlines()[0])
            if self._video:
                self._video.abandon()
            self._video = None
