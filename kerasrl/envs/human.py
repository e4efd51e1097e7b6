"""Human-normalised scores.

atari57.csv holds the random and human scores that DeepMind publishes with DQN Zoo, measured with
up to 30 no-ops, no sticky actions and a cap of 108,000 frames.
"""

import csv
from pathlib import Path


def human_normalized(rom: str | None, score: float) -> float | None:
    """0 for random play and 1 for the human tester; None for a game outside the 57."""
    with Path(__file__).with_name("atari57.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            if row["game"] == rom:
                return (score - float(row["random"])) / (float(row["human"]) - float(row["random"]))
    return None
