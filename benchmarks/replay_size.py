"""The bytes that a step takes in a full, prioritized and compressed replay of random play."""

import argparse
import tracemalloc

import numpy as np

from kerasrl import PrioritizedReplayBuffer
from kerasrl.envs.lookup import open_env

# The last two compress the worst of all of ale-py's games.
GAMES = ["Pong", "MsPacman", "Enduro", "YarsRevenge", "JourneyEscape"]
NUM_ENVS = 8


def bytes_a_step(game, steps):
    rng = np.random.default_rng(0)
    envs = open_env({"env": game, "sticky_actions": 0.25}).make(NUM_ENVS, rng)
    tracemalloc.start()
    options = {"alpha": 0.6, "epsilon": 1e-6, "compress": True}
    replay = PrioritizedReplayBuffer(steps, envs.spec, NUM_ENVS, rng, **options)
    replay.begin(envs.observations)
    for _ in range(steps // NUM_ENVS):
        actions = envs.spec.actions.sample(rng, NUM_ENVS)
        replay.add(actions, envs.step(actions))
    allocated = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return allocated / steps


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", default=GAMES)
    parser.add_argument("--steps", type=int, default=250_000)
    args = parser.parse_args()
    for game in args.games:
        print(f"{game}: {bytes_a_step(game, args.steps):,.0f}", flush=True)
