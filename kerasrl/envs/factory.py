"""An environment and its protocol, from which batches of environments are made."""

import abc
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from kerasrl.config.environment import EnvSettings
from kerasrl.envs.backend import Camera
from kerasrl.envs.batched import BatchedEnv
from kerasrl.envs.workers import NO_WORKERS, Workers
from kerasrl.specs import EnvSpec

Env = gym.Env[Any, Any]
EnvSource = str | Env | gym.vector.VectorEnv[Any, Any, Any] | Callable[..., Env]


class EnvFactory(abc.ABC):
    settings: EnvSettings
    spec: EnvSpec
    rom: str | None = None
    is_custom = False  # whether it came from Python, so that its name alone would not make it
    is_emulator = True  # whether it is Atari, however it was given
    is_free = True  # whether no run is training on it now
    num_envs: int | None = None  # of the vector environment that it came from
    frames_per_second: float

    @abc.abstractmethod
    def make(
        self,
        num_envs: int,
        rng: np.random.Generator,
        *,
        threads: int = 1,
        camera: Camera | None = None,
        window: bool = False,
        training: bool = False,
        workers: Workers = NO_WORKERS,
    ) -> BatchedEnv:
        """Returns new environments, seeded from `rng`.

        With 0 `threads` they run in the caller's. `window` shows an Atari game on screen. Only
        `training` may use the user's own instance; in `workers`, a copy takes its place.
        """

    @abc.abstractmethod
    def describe(self) -> str:
        """Returns the protocol, in a line."""

    @abc.abstractmethod
    def protocol(self) -> dict[str, Any]:
        """Returns how to build the environment again, for `policy.json`."""

    @property
    def recipe(self) -> str:
        """Which defaults suit it: those for Atari's pixels or RAM, or for any other task."""
        if not self.is_emulator:
            return "task"
        return "pixels" if self.spec.smallest_image_side else "ram"

    @property
    def reference_scores(self) -> tuple[float, float] | None:
        """The published scores of random play and of a human, if there are any."""
        return None

    def held_out(self) -> "EnvFactory | None":
        """Returns a factory for the levels that training never meets, if there are levels."""
        return None

    def can_copy(self, count: int = 2) -> bool:
        """Returns whether `count` true copies of the environment can exist at once."""
        return True

    def warnings(self) -> list[str]:
        """Returns what the user should know of the environment or its copies before training."""
        return []

    def require_envs(self, num_envs: int) -> None:  # noqa: B027 - Atari's games always start
        """Refuses now if this many more environments cannot be made and reset."""

    def require_copies(self) -> None:  # noqa: B027 - most environments can always be copied
        """Refuses now if only one instance of the environment can exist."""

    def require_rendering(self) -> None:  # noqa: B027 - Atari can always be filmed
        """Refuses now if the environment cannot be filmed."""
