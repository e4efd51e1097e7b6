"""What each way of running games provides to `BatchedEnv`."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from kerasrl.state import State

FRAME_SKIP = 4


class Camera(Protocol):
    """Watches the first environment."""

    def show(self, render: Callable[[], Any]) -> None:
        """Called at each frame, with a function that renders it as RGB."""

    def cut(self) -> None:
        """Called when a game has ended."""


@dataclasses.dataclass(frozen=True)
class Spaces:
    """The shape of a task, as networks and replays need to know it."""

    kind: Literal["image", "vector", "discrete"]
    frame_shape: tuple[int, ...]
    dtype: str
    num_actions: int
    stack: int = 0  # length of the observation's leading axis of frames; 0 if it has none
    first_action: int = 0
    states: range = range(0)  # the values of a discrete observation

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one observation."""
        return (self.stack, *self.frame_shape) if self.stack else self.frame_shape


def cast_without_loss(values: np.ndarray, dtype: str) -> np.ndarray | None:
    """Returns a copy of `values` as `dtype`, or None if that does more than round a float."""
    if values.dtype == dtype:
        return values.copy()
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
    is_true = np.isinf(cast) == np.isinf(values) if cast.dtype.kind == "f" else cast == values
    return cast if is_true.all() else None


class Frames(NamedTuple):
    """One step of every game. A game that ended has been restarted already."""

    frames: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    lives: np.ndarray
    last_frames: dict[int, np.ndarray]  # of the games that ended, by environment
    levels: np.ndarray | None = None  # of the games that the step was taken in


class Backend(Protocol):
    def reset(self) -> tuple[np.ndarray, np.ndarray]:
        """Start a new game in every environment. Gives the frames and the lives."""

    def send(self, actions: np.ndarray) -> None:
        """Start a step."""

    def receive(self) -> Frames:
        """Wait for the step to end."""

    def get_state(self) -> State: ...

    def restore(self, state: State) -> np.ndarray | None:
        """Go back to `state`.

        Gives the frames reached if they are to be checked, and an empty array if it failed.
        """

    def close(self) -> None: ...
