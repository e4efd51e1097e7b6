"""One row of the table on games and mixed actions, as JSON: games.py AGENT TASK SEED [JSON].

The tasks are tictactoe, connect_four, simple_spread (from the package mpe2) and Routes.
"""

import functools
import importlib
import json
import sys

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import kerasrl

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
SQUARES = frozenset(range(9))
RNG = np.random.default_rng(0)


def has_line(squares):
    return any(squares.issuperset(line) for line in LINES)


@functools.cache
def worth(own, other):
    """Returns tic-tac-toe's value for the player to move. A board is a set of squares."""
    if has_line(other):
        return -1
    return max((-worth(other, own | {x}) for x in SQUARES - own - other), default=0)


def exact_losses(policy):
    """Returns the shares of games lost to random play and to minimax, from the whole game tree.

    The policy takes each seat in turn, and minimax takes any one of the best moves.
    """

    @functools.cache
    def move(own, other):
        board = np.int8([[x in own, x in other] for x in range(9)])
        return int(
            policy.act({"observation": board.reshape(3, 3, 2), "action_mask": 1 - board.any(1)})
        )

    def loss(own, other, is_policy, is_minimax):
        free = SQUARES - own - other
        if has_line(other) or not free:
            return is_policy and has_line(other)
        if is_policy:
            free = [move(own, other)]
        elif is_minimax:
            free = [x for x in free if -worth(other, own | {x}) == worth(own, other)]
        return np.mean([loss(other, own | {x}, not is_policy, is_minimax) for x in free])

    return {
        name: np.mean(
            [loss(frozenset(), frozenset(), starts, is_minimax) for starts in (True, False)]
        )
        for name, is_minimax in [("lost to random", False), ("lost to minimax", True)]
    }


def has_four(discs):
    padded = np.pad(discs, 3)
    steps = ((0, 1), (1, 0), (1, 1), (1, -1))
    return any(
        np.all([np.roll(padded, (n * y, n * x), (0, 1)) for n in range(4)], axis=0).any()
        for y, x in steps
    )


def one_move_ahead(seen):
    """Wins if it can, else blocks a win, else plays at random."""
    board, free = seen["observation"], np.flatnonzero(seen["action_mask"])

    def wins(player, column):
        discs = board[..., player].copy()
        discs[np.flatnonzero(~board[:, column].any(axis=1))[-1], column] = 1
        return has_four(discs)

    return max(free, key=lambda x: (wins(0, x), wins(1, x), RNG.random()))


class Routes(gym.Env):
    """Each of ten parcels goes by one of three routes, at a speed.

    A route pays its toll's complement, less the square of the distance from its own best speed.
    """

    observation_space = spaces.Box(0, 1, (2, 3))
    action_space = spaces.Dict(route=spaces.Discrete(3), speed=spaces.Box(20, 120, ()))
    BEST = 7.5  # the least of three uniform tolls is a quarter, on average

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.parcels = 0
        return self._next_parcel(), {}

    def step(self, action):
        toll, best = self.routes[:, action["route"]]
        reward = 1 - toll - ((action["speed"] - 20) / 100 - best) ** 2
        return self._next_parcel(), reward, self.parcels > 10, False, {}

    def _next_parcel(self):
        self.parcels, self.routes = self.parcels + 1, self.np_random.random((2, 3), np.float32)
        return self.routes


def tallies(policy):
    return {
        name: kerasrl.evaluate(policy, episodes=1000, seed=10_000, opponent=opponent).tally()
        for name, opponent in [("random", "random"), ("one move ahead", one_move_ahead)]
    }


def score(policy):
    return kerasrl.evaluate(policy, episodes=300, seed=10_000).mean


def random_score(game, episodes=300):
    total = 0.0
    for episode in range(episodes):
        game.reset(seed=episode)
        while game.agents:
            rewards = game.step({x: RNG.integers(game.action_space(x).n) for x in game.agents})[1]
            total += np.mean(list(rewards.values()))
    return total / episodes


TASKS = {  # the module, the steps and the measure
    "tictactoe": ("pettingzoo.classic.tictactoe.tictactoe", 200_000, exact_losses),
    "connect_four": ("pettingzoo.classic.connect_four.connect_four", 1_000_000, tallies),
    "simple_spread": (
        "mpe2.simple_spread.simple_spread",
        200_000,
        lambda policy: {"score": score(policy), "random": random_score(make())},
    ),
    "Routes": (None, 500_000, lambda policy: {"score": score(policy), "best": Routes.BEST}),
}

if __name__ == "__main__":
    agent, task, seed, *more = sys.argv[1:]
    name, steps, measure = TASKS[task]
    module = name and importlib.import_module(name)
    make = getattr(module, "parallel_env", module.env) if module else Routes
    settings = {"num_steps": steps, "seed": int(seed), "threads": 1} | json.loads(*more or ["{}"])
    print(json.dumps(measure(getattr(kerasrl, agent).learn(make, **settings))))
