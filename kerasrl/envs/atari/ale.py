"""Atari on single consoles, for what the native vector environment lacks: RAM, pictures, modes."""

import functools
from collections.abc import Iterable

import numpy as np

from kerasrl.config.environment import EnvSettings
from kerasrl.envs.atari.console import Snapshot, open_consoles
from kerasrl.envs.backend import BackendStep, Camera
from kerasrl.envs.stepping import SimulatorBackend, call
from kerasrl.envs.workers import NO_WORKERS, Workers, open_pool
from kerasrl.seeding import draw_seed
from kerasrl.specs import EnvSpec
from kerasrl.state import State


class AleBackend(SimulatorBackend):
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
        workers: Workers = NO_WORKERS,
    ) -> None:
        seeds, in_workers = [draw_seed(rng) for _ in range(num_envs)], workers.processes > 0
        opener = functools.partial(open_consoles, rom, settings, seeds, window, in_workers)
        super().__init__(open_pool(opener, num_envs, camera, workers), spec, num_envs, camera)
        self._settings, self._rng, self._levels = settings, rng, levels
        self._stickiness = [settings.sticky_actions] * num_envs
        self._never_stuck = (False,) * settings.frame_skip
        self._last_state: State = {}  # after the last whole step in workers, which may die

    def reset(self) -> tuple[np.ndarray, np.ndarray]:
        started = super().reset()
        self._last_state = self._ask_for_state() if self.in_workers else {}
        return started

    def send(self, actions: np.ndarray) -> None:
        pairs = zip(actions.tolist(), map(self._draw_sticks, self._stickiness), strict=True)
        self.pool.send("play", dict(enumerate(pairs)))

    def receive(self) -> BackendStep:
        levels = None if self._levels is None else np.array(self._stickiness)
        step, snapshots, restarted = self._receive()
        if self.in_workers:
            self._last_state = self._state([restarted.get(i, x) for i, x in enumerate(snapshots)])
        return step if levels is None else step._replace(levels=levels)

    def get_state(self) -> State:
        return self._last_state or self._ask_for_state()

    def restore(self, state: State) -> np.ndarray | None:
        self._rng.bit_generator.state = state["rng"]
        self._stickiness = list(state.get("stickiness", self._stickiness))
        ram = state.get("ram", [None] * self._num_envs)
        snapshots = zip(state["consoles"], ram, state["held"], strict=True)
        if all(call(self.pool, "restore", dict(enumerate(snapshots)))):
            self._last_state = self._ask_for_state() if self.in_workers else {}
            return None
        # A console that has taken part of a state cannot be trusted.
        call(self.pool, "load", {i: (draw_seed(self._rng),) for i in range(self._num_envs)})
        return np.empty(0)

    def _ask_for_state(self) -> State:
        return self._state(call(self.pool, "snapshot", dict.fromkeys(range(self._num_envs), ())))

    def _state(self, snapshots: list[Snapshot]) -> State:
        return {
            "rng": self._rng.bit_generator.state,
            "held": [snapshot.held for snapshot in snapshots],
            "stickiness": list(self._stickiness),
            "ram": np.array([snapshot.ram for snapshot in snapshots]),
            "consoles": [snapshot.state for snapshot in snapshots],
        }

    def _draw_sticks(self, stickiness: float) -> Iterable[bool]:
        if not stickiness:
            return self._never_stuck
        if self._settings.version == 1:  # drawn as the frames are played
            return (self._rng.random() < stickiness for _ in self._never_stuck)
        sticks: list[bool] = (self._rng.random(self._settings.frame_skip) < stickiness).tolist()
        return sticks

    def _start_arguments(self, index: int) -> tuple[int]:
        if self._levels is not None:
            self._stickiness[index] = float(self._rng.choice(self._levels))
        return (int(self._rng.integers(self._settings.noop_max + 1)),)
