"""Human-normalised scores.

atari57.csv holds the random and human scores that DeepMind publishes with DQN Zoo, measured with
up to 30 no-ops, no sticky actions and a cap of 108,000 frames.
"""

import csv
import functools
from pathlib import Path


@functools.cache
def reference_scores() -> dict[str, tuple[float, float]]:
    """Returns the random and the human score, by ROM."""
    with Path(__file__).with_name("atari57.csv").open(newline="") as file:
        return {r["game"]: (float(r["random"]), float(r["human"])) for r in csv.DictReader(file)}


def human_normalized(rom: str | None, score: float) -> float | None:
    """Returns 0 for random play, 1 for the human tester, and None for a game outside the 57."""
    if rom not in reference_scores():
        return None
    random, human = reference_scores()[rom]
    return (score - random) / (human - random)
