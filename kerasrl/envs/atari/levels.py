"""Levels: sticky-action probabilities, split once into a training set and a held-out set."""

from typing import NamedTuple

import numpy as np

from kerasrl.config.environment import NUM_LEVELS
from kerasrl.seeding import generator


class Levels(NamedTuple):
    training: np.ndarray
    held_out: np.ndarray


def split_levels(seed: int, num_training: int) -> Levels:
    """Shuffles the levels, of which the i-th is the probability i / 2000, and splits them."""
    shuffled = generator(seed, "levels").permutation(NUM_LEVELS) / (2 * NUM_LEVELS)
    return Levels(shuffled[:num_training], shuffled[num_training:])
