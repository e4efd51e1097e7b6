"""The shapes and types of an environment's observations and actions."""

import dataclasses
from typing import Literal

import numpy as np


@dataclasses.dataclass(frozen=True)
class DiscreteActions:
    """One of `n` actions. Agents count them from 0, and the environment from `start`."""

    n: int
    start: int = 0

    shape = ()
    dtype = "int32"

    def sample(self, rng: np.random.Generator, *batch_shape: int) -> np.ndarray:
        """Returns uniformly random actions."""
        return rng.integers(self.n, size=batch_shape)

    def contains(self, actions: np.ndarray) -> bool:
        return bool(actions.dtype.kind in "iu" and actions.min() >= 0 and actions.max() < self.n)

    def to_env(self, action: np.ndarray) -> int:
        """Converts one action to what the environment's `step` takes."""
        return int(action) + self.start

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        """Converts a batch of the environment's actions to the agent's."""
        return np.asarray(actions - self.start)


@dataclasses.dataclass(frozen=True)
class EnvSpec:
    """What networks and replay buffers need to know about an environment.

    Attributes:
        kind: Whether an observation is an image, another array, or one of several states.
        frame_shape: The shape of one observation, before frames are stacked.
        dtype: The type of observations.
        actions: The action spec.
        stack: The length of an observation's leading axis of frames; 0 if it has none.
        states: The values that a discrete observation can have.
    """

    kind: Literal["image", "vector", "discrete"]
    frame_shape: tuple[int, ...]
    dtype: str
    actions: DiscreteActions
    stack: int = 0
    states: range = range(0)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one observation as the agent sees it."""
        return (self.stack, *self.frame_shape) if self.stack else self.frame_shape

    @property
    def image_axes(self) -> list[int]:
        """An image's axes: height, width, and then those that become channels."""
        first = 1 if self.stack else 0
        if len(self.frame_shape) == 3 and self.shape[first] < self.shape[-1]:
            first += 1  # of a frame's three axes, the channels are the shorter end
        others = [axis for axis in range(len(self.shape)) if axis not in (first, first + 1)]
        return [first, first + 1, *others]

    @property
    def image_size(self) -> list[int]:
        """An image's height and width."""
        return [self.shape[axis] for axis in self.image_axes[:2]]


def cast_without_loss(values: np.ndarray, dtype: str) -> np.ndarray | None:
    """Returns a copy of `values` as `dtype`, or None if that does more than round a float."""
    if values.dtype == dtype:
        return values.copy()
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
    is_true = np.isinf(cast) == np.isinf(values) if cast.dtype.kind == "f" else cast == values
    return cast if is_true.all() else None
