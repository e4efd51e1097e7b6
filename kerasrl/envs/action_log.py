"""Seeds and actions, from which an episode whose state cannot be copied is played again."""

from typing import Any

import numpy as np

from kerasrl.seeding import draw_seed
from kerasrl.state import State


class ActionLog:
    """For each environment, its last seed and every action since."""

    def __init__(self, num_envs: int, rng: np.random.Generator, dtype: str = "int32") -> None:
        self._rng, self._dtype = rng, dtype
        self.seeds = [0] * num_envs
        self.actions: list[list[Any]] = [[] for _ in range(num_envs)]

    def reseed(self, index: int) -> int:
        self.begin(index, draw_seed(self._rng))
        return self.seeds[index]

    def begin(self, index: int, seed: int) -> None:
        self.seeds[index], self.actions[index] = seed, []

    def record(self, actions: np.ndarray) -> None:
        for history, action in zip(self.actions, actions.tolist(), strict=True):
            history.append(action)

    def get_state(self) -> State:
        return {
            "rng": self._rng.bit_generator.state,
            "seeds": list(self.seeds),
            "actions": [np.array(history, self._dtype) for history in self.actions],
        }

    def set_state(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self.seeds = state["seeds"]
        self.actions = [history.tolist() for history in state["actions"]]
