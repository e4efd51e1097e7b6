"""An Atari game under the standard protocol."""

import dataclasses
from typing import Any

import numpy as np

from kerasrl.envs.backend import FRAME_SKIP, Camera, Spaces
from kerasrl.envs.batched import BatchedEnv
from kerasrl.envs.config import EnvConfig
from kerasrl.envs.console import Consoles, load_console
from kerasrl.envs.names import GameName, title_of
from kerasrl.envs.native import NativeAtari
from kerasrl.envs.task import Task
from kerasrl.errors import InputError


class AtariTask(Task):
    rom: str
    pictures_per_second = 60

    def __init__(self, game: GameName, config: EnvConfig) -> None:
        if game.ram and config.obs_type == "pixels":
            raise InputError(f"{config.env} names the RAM, but --obs-type is pixels. Drop one.")
        config.env = title_of(game.rom)
        config.obs_type = "ram" if game.ram else config.obs_type or "pixels"
        if config.sticky_actions is None:
            config.sticky_actions = game.sticky_actions
        stack = config.frame_stack = config.frame_stack or (1 if config.obs_type == "ram" else 4)
        self.config, self.rom = config, game.rom
        buttons = load_console(game.rom).getMinimalActionSet()
        self._action_meanings = [button.name for button in buttons]
        if config.obs_type == "ram":
            self.spaces = Spaces("vector", (128,), "uint8", len(buttons), stack if stack > 1 else 0)
        else:
            self.spaces = Spaces("image", (config.screen_size,) * 2, "uint8", len(buttons), stack)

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
        if self.config.obs_type == "pixels" and camera is None and not window:
            native = NativeAtari(self.rom, self.config, num_envs, rng, threads)
            return BatchedEnv(native, self.spaces, num_envs)
        consoles = Consoles(self.rom, self.config, self.spaces, num_envs, rng, camera, window)
        return BatchedEnv(consoles, self.spaces, num_envs)

    def describe(self) -> str:
        c = self.config
        seen = "RAM" if c.obs_type == "ram" else f"{c.screen_size}x{c.screen_size} grey pixels"
        sticky = f"sticky actions {c.sticky_actions:g}" if c.sticky_actions else "no sticky actions"
        fire = "FIRE at the start, " if c.fire_reset and "FIRE" in self._action_meanings else ""
        return (
            f"{c.env}: {seen}, stack {c.frame_stack}, frame skip {FRAME_SKIP}, {sticky}, "
            f"up to {c.noop_max} no-ops, {fire}{self.spaces.num_actions} actions, "
            f"at most {c.max_episode_steps * FRAME_SKIP:,} frames a game"
        )

    def protocol(self) -> dict[str, Any]:
        settings = {f.name: getattr(self.config, f.name) for f in dataclasses.fields(EnvConfig)}
        return settings | {
            "env": f"ALE/{self.config.env}-v5",
            "screen_size": self.config.screen_size if self.config.obs_type == "pixels" else None,
            "frame_skip": FRAME_SKIP,
            "action_meanings": self._action_meanings,
        }
