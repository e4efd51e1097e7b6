"""What each way of running environments provides to `BatchedEnv`."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from kerasrl.state import State


class Camera(Protocol):
    """Watches the first environment. While it has a false `is_filming`, workers render nothing."""

    def show(self, render: Callable[[], Any]) -> None:
        """Called at each frame, with a function that renders it as RGB."""

    def cut(self) -> None:
        """Called when an episode has ended."""


class BackendStep(NamedTuple):
    """One step of every environment. One whose episode ended has been reset already."""

    frames: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    lives: np.ndarray
    last_frames: dict[int, np.ndarray]  # of the episodes that ended, by environment
    levels: np.ndarray | None = None  # of the episodes that the step was taken in
    infos: dict[int, dict[str, float]] | None = None  # of the episodes that ended
    scores: dict[int, float] | None = None  # where they are not the sum of the rewards


class Backend(Protocol):
    def reset(self) -> tuple[np.ndarray, np.ndarray]:
        """Starts a new episode in every environment. Returns the frames and the lives."""

    def send(self, actions: np.ndarray) -> None:
        """Starts a step."""

    def receive(self) -> BackendStep:
        """Waits for the step to end."""

    def get_state(self) -> State: ...

    def restore(self, state: State) -> np.ndarray | None:
        """Goes back to `state`.

        Gives the frames reached if they are to be checked, and an empty array if it failed.
        """

    def close(self) -> None: ...
