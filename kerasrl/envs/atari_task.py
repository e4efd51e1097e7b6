"""An Atari game under the standard protocol."""

import copy
from typing import Any

import numpy as np

from kerasrl.envs.backend import FRAME_SKIP, Backend, Camera, Spaces
from kerasrl.envs.batched import BatchedEnv
from kerasrl.envs.config import EnvConfig
from kerasrl.envs.console import Consoles, action_meanings
from kerasrl.envs.levels import NUM_LEVELS, split_levels
from kerasrl.envs.names import GameName, title_of
from kerasrl.envs.native import NativeAtari
from kerasrl.envs.task import Task
from kerasrl.errors import InputError
from kerasrl.settings.fields import settings_of


class AtariTask(Task):
    rom: str
    pictures_per_second = 60

    def __init__(self, game: GameName, config: EnvConfig) -> None:
        if game.ram and config.obs_type == "pixels":
            raise InputError(f"{config.env} names the RAM, but --obs-type is pixels. Drop one.")
        config.env = title_of(game.rom)
        config.obs_type = "ram" if game.ram else config.obs_type or "pixels"
        if config.levels:
            config.sticky_actions = 0.0
        elif config.sticky_actions is None:
            config.sticky_actions = game.sticky_actions or 0.0
        config.max_episode_steps = config.episode_limit
        stack = config.frame_stack = config.frame_stack or (1 if config.obs_type == "ram" else 4)
        self.config, self.rom = config, game.rom
        self._is_held_out = False
        self._action_meanings = list(action_meanings(game.rom))
        actions = len(self._action_meanings)
        if config.obs_type == "ram":
            self.spaces = Spaces("vector", (128,), "uint8", actions, stack if stack > 1 else 0)
        else:
            self.spaces = Spaces("image", (config.screen_size,) * 2, "uint8", actions, stack)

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
        levels = self._levels()
        is_plain = self.config.obs_type == "pixels" and levels is None
        games: Backend
        if is_plain and threads and camera is None and not window:
            games = NativeAtari(self.rom, self.config, num_envs, rng, threads)
        else:
            games = Consoles(
                self.rom, self.config, self.spaces, num_envs, rng, camera, window, levels
            )
        return BatchedEnv(games, self.spaces, num_envs, self._opening_action())

    def held_out(self) -> Task | None:
        if not self.config.levels:
            return None
        twin = copy.copy(self)
        twin._is_held_out = True
        return twin

    def describe(self) -> str:
        c = self.config
        seen = "RAM" if c.obs_type == "ram" else f"{c.screen_size}x{c.screen_size} grey pixels"
        sticky = f"sticky actions {c.sticky_actions:g}" if c.sticky_actions else "no sticky actions"
        if c.levels:
            held_out = NUM_LEVELS - c.num_train_seeds
            sticky = f"{c.num_train_seeds} training and {held_out} held-out sticky-action levels"
        fire = "FIRE at the start, " if c.fire_reset and "FIRE" in self._action_meanings else ""
        return (
            f"{c.env}: {seen}, stack {c.frame_stack}, frame skip {FRAME_SKIP}, {sticky}, "
            f"up to {c.noop_max} no-ops, {fire}{self.spaces.num_actions} actions, "
            f"at most {c.episode_limit * FRAME_SKIP:,} frames a game"
        )

    def protocol(self) -> dict[str, Any]:
        settings = {name: getattr(self.config, name) for name in settings_of(EnvConfig)}
        return settings | {
            "env": f"ALE/{self.config.env}-v5",
            "screen_size": self.config.screen_size if self.config.obs_type == "pixels" else None,
            "frame_skip": FRAME_SKIP,
            "action_meanings": self._action_meanings,
        }

    def _opening_action(self) -> int | None:
        """FIRE must follow the no-ops, or Breakout would always serve the same ball.

        The native emulator can only press it before them, and cannot step one game alone. So on
        both emulators it takes the place of a game's first action.
        """
        fires = self.config.fire_reset and "FIRE" in self._action_meanings
        is_wanted = fires and self.config.settings_version > 1
        return self._action_meanings.index("FIRE") if is_wanted else None

    def _levels(self) -> np.ndarray | None:
        if not self.config.levels:
            return None
        levels = split_levels(self.config.level_seed or 0, self.config.num_train_seeds)
        return levels.held_out if self._is_held_out else levels.training
