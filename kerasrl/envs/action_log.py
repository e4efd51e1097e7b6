"""Seeds and actions, from which an episode whose state cannot be copied is played again."""

import array

import numpy as np

from kerasrl.seeding import draw_seed
from kerasrl.state import State


class ActionLog:
    """For each environment, its last seed and every action since."""

    def __init__(self, num_envs: int, rng: np.random.Generator) -> None:
        self._rng = rng
        self.seeds = [0] * num_envs
        self.actions = [array.array("i") for _ in range(num_envs)]

    def reseed(self, index: int) -> int:
        self.seeds[index] = draw_seed(self._rng)
        self.actions[index] = array.array("i")
        return self.seeds[index]

    def record(self, actions: np.ndarray) -> None:
        for history, action in zip(self.actions, actions.tolist(), strict=True):
            history.append(action)

    def get_state(self) -> State:
        return {
            "rng": self._rng.bit_generator.state,
            "seeds": list(self.seeds),
            "actions": [np.array(history, np.int32) for history in self.actions],
        }

    def set_state(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self.seeds = state["seeds"]
        self.actions = [array.array("i", history.tolist()) for history in state["actions"]]
