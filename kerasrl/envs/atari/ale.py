"""Atari through `ALEInterface`, for what the native environment lacks: RAM, pictures, modes."""

import functools
from typing import NamedTuple

import ale_py
import cv2
import numpy as np
from ale_py import roms

from kerasrl.config.environment import EnvSettings
from kerasrl.envs.backend import BackendStep, Camera
from kerasrl.envs.serial import SerialBackend
from kerasrl.seeding import draw_seed
from kerasrl.specs import EnvSpec
from kerasrl.state import State


def load_ale(
    rom: str, seed: int = 1, max_frames: int = 0, window: bool = False
) -> ale_py.ALEInterface:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    console = ale_py.ALEInterface()
    console.setInt("random_seed", seed)
    console.setInt("max_num_frames_per_episode", max_frames)
    console.setFloat("repeat_action_probability", 0.0)
    console.setBool("display_screen", window)
    console.loadROM(str(roms.get_rom_path(rom)))
    return console


class Cartridge(NamedTuple):
    """What a game offers. The first mode and the first difficulty are its defaults."""

    minimal_actions: tuple[str, ...]
    all_actions: tuple[str, ...]
    modes: tuple[int, ...]
    difficulties: tuple[int, ...]


@functools.cache
def cartridge_of(rom: str) -> Cartridge:
    console = load_ale(rom)
    return Cartridge(
        tuple(button.name for button in console.getMinimalActionSet()),
        tuple(button.name for button in console.getLegalActionSet()),
        tuple(console.getAvailableModes()),
        tuple(console.getAvailableDifficulties()),
    )


class AleBackend(SerialBackend):
    """Sticky actions are drawn here, frame by frame, since a cloned state forgets the last one."""

    def __init__(
        self,
        rom: str,
        settings: EnvSettings,
        spec: EnvSpec,
        num_envs: int,
        rng: np.random.Generator,
        camera: Camera | None,
        window: bool,
        levels: np.ndarray | None,
    ) -> None:
        super().__init__(spec, num_envs, camera)
        self._settings, self._rng, self._levels = settings, rng, levels
        self._stickiness = [settings.sticky_actions] * num_envs
        self._rom, self._window = rom, window
        self._consoles = [self._load() for _ in range(num_envs)]
        first = self._consoles[0]
        is_full = settings.full_action_space
        self._buttons = first.getLegalActionSet() if is_full else first.getMinimalActionSet()
        self._held = [0] * num_envs

    def receive(self) -> BackendStep:
        levels = None if self._levels is None else np.array(self._stickiness)
        return super().receive()._replace(levels=levels)

    def get_state(self) -> State:
        return {
            "rng": self._rng.bit_generator.state,
            "held": list(self._held),
            "stickiness": list(self._stickiness),
            "ram": np.array([console.getRAM() for console in self._consoles]),
            "consoles": [c.cloneState(include_rng=True).serialize() for c in self._consoles],
        }

    def restore(self, state: State) -> np.ndarray | None:
        self._rng.bit_generator.state = state["rng"]
        self._held = state["held"]
        self._stickiness = state.get("stickiness", self._stickiness)
        if self._restore_consoles(state):
            return None
        # A console that has taken part of a state cannot be trusted.
        self._consoles = [self._load() for _ in self._consoles]
        return np.empty(0)

    def close(self) -> None:
        # A traceback may keep this object to the end, and ale-py would then report a leak.
        self._consoles.clear()
        self._buttons.clear()

    def _load(self) -> ale_py.ALEInterface:
        settings = self._settings
        console = load_ale(self._rom, draw_seed(self._rng), settings.frame_limit, self._window)
        if settings.game_mode is not None:
            console.setMode(settings.game_mode)
        if settings.difficulty is not None:
            console.setDifficulty(settings.difficulty)
        return console

    def _restore_consoles(self, state: State) -> bool:
        """Returns whether it worked. The format of a state changes between versions of ale-py."""
        try:
            for console, saved in zip(self._consoles, state["consoles"], strict=True):
                console.restoreState(ale_py.ALEState(saved))
        except (SystemError, RuntimeError, ValueError, TypeError, MemoryError):
            return False
        ram = [console.getRAM() for console in self._consoles]
        return np.array_equal(ram, state.get("ram", ram))

    def _lives(self) -> np.ndarray:
        return np.array([console.lives() for console in self._consoles], np.int32)

    def _start(self, index: int) -> np.ndarray:
        console = self._consoles[index]
        console.reset_game()
        self._held[index] = 0
        if self._levels is not None:
            self._stickiness[index] = float(self._rng.choice(self._levels))
        presses = [ale_py.Action.NOOP] * int(self._rng.integers(self._settings.noop_max + 1))
        fires_here = self._settings.fire_reset and self._settings.version == 1
        if fires_here and ale_py.Action.FIRE in self._buttons:
            presses.append(ale_py.Action.FIRE)
        for button in presses:
            console.act(button)
            if console.game_over():
                console.reset_game()
        return self._observe(console, None)

    def _play(self, index: int, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool]:
        console, stickiness = self._consoles[index], self._stickiness[index]
        reward, previous_screen = 0.0, None
        for frame in range(skip := self._settings.frame_skip):
            if not stickiness or self._rng.random() >= stickiness:
                self._held[index] = int(action)
            reward += console.act(self._buttons[self._held[index]])
            if self._camera and index == 0:
                self._camera.show(console.getScreenRGB)
            if console.game_over():
                break
            if frame == skip - 2 and self._settings.obs_type == "pixels":
                previous_screen = console.getScreenGrayscale()
        terminated = console.game_over(with_truncation=False)
        return self._observe(console, previous_screen), reward, terminated, console.game_truncated()

    def _observe(self, console: ale_py.ALEInterface, previous: np.ndarray | None) -> np.ndarray:
        if self._settings.obs_type == "ram":
            return console.getRAM()
        screen = console.getScreenGrayscale()
        if previous is not None:
            screen = np.maximum(screen, previous)  # some sprites are drawn on every other frame
        return cv2.resize(screen, self._spec.frame_shape, interpolation=cv2.INTER_AREA)
