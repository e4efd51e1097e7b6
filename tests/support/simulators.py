"""Environments for workers, in a module that does not load TensorFlow."""

import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv


class Fragile(CartPoleEnv):
    """Fails at its 37th step, or its third reset, while the file `fault` says how."""

    steps = resets = 0

    def reset(self, *, seed=None, options=None):
        self.resets += 1
        if self.resets == 3 and self._fault() == "reset":
            raise ValueError("no licence")
        return super().reset(seed=seed)

    def step(self, action):
        self.steps += 1
        fault = self._fault() if self.steps == 37 else None
        if fault == "raise":
            raise ValueError("the valve is stuck")
        if fault in ("die", "hang"):
            helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            Path(f"pid-{helper.pid}").touch()
            Path(f"pid-{os.getpid()}").touch()
            os._exit(3) if fault == "die" else time.sleep(600)
        *results, _ = super().step(action)
        return *results, {"angle": self.state[2]}

    def _fault(self):
        return Path("fault").read_text() if Path("fault").exists() else None


class Centered(gym.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        self.mean = 0.9 * self.mean + 0.1 * observation
        return observation - self.mean


def normalized():
    return Centered(gym.make("CartPole-v1"))


class Salary(gym.Env):
    """Pays 1 for each step, and takes long enough over it to be stopped."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        time.sleep(0.01)
        return 0, 1.0, False, False, {}
