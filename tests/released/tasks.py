"""The environments and the torso of the stored runs. Changing one would change what they mean."""

import gymnasium as gym
import keras
import numpy as np
from gymnasium import spaces


class Depot(gym.Env):
    """Each kind of input that is scaled in a way of its own."""

    observation_space = spaces.Dict(
        table=spaces.Box(0, 2000, (20, 20)),
        board=spaces.Box(0, 255, (20, 20), np.uint8),
        day=spaces.Discrete(7),
        stock=spaces.Box(0, 500, (2,)),
    )
    action_space = spaces.Discrete(3)

    def __init__(self, prices=(1, 2, 3), account=None):
        self.prices = prices

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.observation(), {}

    def step(self, action):
        self.day += 1
        return self.observation(), 40.0 * self.prices[action], False, self.day == 14, {}

    def observation(self):
        level = self.np_random.integers(10)
        return {
            "table": np.full((20, 20), 1000 + level, np.float32) + np.arange(20, dtype=np.float32),
            "board": np.eye(20, k=level, dtype=np.uint8) * 255,
            "day": self.day % 7,
            "stock": np.float32([30 * level, 200]),
        }


def torso():
    return keras.Sequential([keras.Input((4,)), keras.layers.Dense(6, "tanh")])


def torso_with_a_lambda():
    return keras.Sequential(
        [keras.Input((4,)), keras.layers.Lambda(lambda x: x / 2), keras.layers.Dense(6, "tanh")]
    )
