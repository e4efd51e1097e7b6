"""Plays environments from fixed seeds, to find out whether they are true and separate copies."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator

import numpy as np

from kerasrl.envs.gym.simulator import GymSimulator
from kerasrl.seeding import generator

PLAYED_STEPS, NEIGHBOURS_STEPS = 64, 3
PATIENCE_SECONDS = 1.0  # for the first play, which then sets the length of the others


def disturb_each_other(simulator: GymSimulator, neighbour: GymSimulator) -> bool:
    """Returns whether one plays otherwise while the other is played too."""
    return _differ(lambda: _play(simulator, 0), lambda: _play(simulator, 0, neighbour))


def play_differently(first: GymSimulator, second: GymSimulator) -> bool:
    return _differ(lambda: _play(first, 0), lambda: _play(second, 0))


def _differ(*plays: Callable[[], Iterator[np.ndarray]]) -> bool:
    """Only numbers that each play repeats count, so that noise from outside the seed does not."""
    with contextlib.suppress(Exception):  # training reports an environment that fails
        deadline, rows = time.monotonic() + PATIENCE_SECONDS, []
        for row in itertools.islice(plays[0](), PLAYED_STEPS):
            rows.append(row)
            if time.monotonic() > deadline:
                break

        def table(index: int) -> np.ndarray:
            return np.array([*itertools.islice(plays[index](), len(rows))])

        first, second = np.array(rows), table(1)
        if (differs := (first != second).any(axis=0)).any():
            repeats = ((first == table(0)) & (second == table(1))).all(axis=0)
            return bool((differs & repeats).any())
    return False


def _play(
    simulator: GymSimulator, seed: int, neighbour: GymSimulator | None = None
) -> Iterator[np.ndarray]:
    """Yields each step of random play: the observation's numbers, the reward and the ends."""
    spec, rng = simulator.spec, generator(seed, "trial")
    beside = _play(neighbour, seed + 1) if neighbour else iter(())
    for episode in itertools.count(1000 * seed):
        frame, ends = simulator.start(episode)[0], [False]
        while not any(ends):
            for _ in range(NEIGHBOURS_STEPS):
                next(beside, None)
            action = spec.random_actions(frame[None, None] if spec.stack else frame[None], rng)[0]
            frame, reward, *ends, _, _ = simulator.play(action)
            parts = [frame[name] for name, _ in spec.fields] or [frame]
            yield np.concatenate([*parts, reward, ends], axis=None, dtype=np.float32)
