"""Independent random streams, each named, from a run's one seed."""

import zlib

import numpy as np


def generator(seed: int, *names: str | int) -> np.random.Generator:
    """The stream called `names`. No other seed or name overlaps with it."""
    key = [zlib.crc32(name.encode()) if isinstance(name, str) else name for name in names]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def draw_seed(rng: np.random.Generator) -> int:
    """A seed that the emulator, Gymnasium and Keras all accept."""
    return int(rng.integers(1, 2**31 - 1))
