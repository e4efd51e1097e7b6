"""A task: an environment and its protocol, from which batches of games are made."""

import abc
from collections.abc import Callable
from typing import Any

import numpy as np

from kerasrl.envs.backend import Camera, Spaces
from kerasrl.envs.batched import BatchedEnv
from kerasrl.envs.config import EnvConfig
from kerasrl.envs.generic import Env

EnvSource = str | Env | Callable[[], Env]


class Task(abc.ABC):
    config: EnvConfig
    spaces: Spaces
    rom: str | None = None
    pictures_per_second: float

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
    ) -> BatchedEnv:
        """New games, seeded from `rng`.

        With 0 `threads` they run in the caller's. `window` shows an Atari game on screen. Only
        `training` may use the user's own instance.
        """

    @abc.abstractmethod
    def describe(self) -> str:
        """The protocol, in a line."""

    @abc.abstractmethod
    def protocol(self) -> dict[str, Any]:
        """How to build the environment again, for `policy.json`."""

    def held_out(self) -> "Task | None":
        """The same task on the levels that training never meets, if it has levels."""
        return None

    def warnings(self) -> list[str]:
        """What the user should know of the environment or its copies before training."""
        return []

    def rehearse(self, num_envs: int) -> None:  # noqa: B027 - Atari's games always start
        """Refuse now if this many more environments cannot be made and reset."""

    def require_copies(self) -> None:  # noqa: B027 - most tasks can always be copied
        """Refuse now if only one instance of the environment can exist."""

    def require_pictures(self) -> None:  # noqa: B027 - Atari can always be filmed
        """Refuse now if the environment cannot be filmed."""
