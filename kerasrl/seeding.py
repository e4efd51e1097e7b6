"""Independent random streams, each named, from a run's one seed."""

import contextlib
import random
import zlib
from collections.abc import Iterator

import numpy as np


def generator(seed: int, *names: str | int) -> np.random.Generator:
    """Returns the stream called `names`. No other seed or name overlaps with it."""
    key = [zlib.crc32(name.encode()) if isinstance(name, str) else name for name in names]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def draw_seed(rng: np.random.Generator) -> int:
    """Returns a seed that the emulator, Gymnasium and Keras all accept."""
    return int(rng.integers(1, 2**31 - 1))


@contextlib.contextmanager
def seeded_python_random(rng: np.random.Generator) -> Iterator[None]:
    """Seeds Python's `random` for a block. Keras draws the seeds of unseeded layers from it."""
    users_state = random.getstate()
    random.seed(draw_seed(rng))
    try:
        yield
    finally:
        random.setstate(users_state)
