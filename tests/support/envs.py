"""Tiny environments whose true values are known."""

import copy
import os
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from kerasrl.envs.lookup import open_env


def factory_of(env="Pong", **settings):
    return open_env({"env": env, **settings}) if isinstance(env, str) else open_env(settings, env)


def envs_of(env="Pong", count=1, seed=0, camera=None, **settings):
    return factory_of(env, **settings).make(count, np.random.default_rng(seed), camera=camera)


class Chain(gym.Env):
    """Action 1 goes 0 -> 1 -> end and earns 1 at the end. Action 0 ends at once with 0.2.

    With gamma 0.5, Q is [0.2, 0.5] in state 0 and [0.2, 1] in state 1.
    """

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        if action == 1 and self.state == 0:
            self.state = 1
            return 1, 0.0, False, False, {}
        return self.state, (1.0 if action else 0.2), True, False, {}


class Lottery(gym.Env):
    """A step that earns 0.5, then one that earns 2 with chance 1/4 and else 0.

    With gamma 0.5 the return from the start is 1.5 with chance 1/4 and else 0.5.
    """

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        self.state += 1
        if self.state == 1:
            return 1, 0.5, False, False, {}
        return 1, 2.0 * (self.np_random.random() < 0.25), True, False, {}


class Treadmill(gym.Env):
    """Earns 1 a step and is cut off after `length`. With gamma 0.5 its value is 2 throughout."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, length=2):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.ones(1, np.float32), 1.0, False, self.time == self.length, {}


class Recall(gym.Env):
    """Shows a cue, then two blanks, then pays 1 for naming the cue. Without memory: 0.5."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.cue = 0, int(self.np_random.integers(2))
        return np.array([2 * self.cue - 1, 0], np.float32), {}

    def step(self, action):
        self.time += 1
        is_over = self.time == 3
        observation = np.array([0, self.time == 2], np.float32)
        return observation, float(is_over and action == self.cue), is_over, False, {}


class Faulty(Treadmill):
    """Goes wrong in one way after `after` steps."""

    def __init__(self, fault, after=0):
        super().__init__(length=5)
        self.fault, self.left = fault, after

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.left -= 1
        if self.left < 0:
            if self.fault == "raise":
                raise RuntimeError("the robot fell over")
            observation = {"nan": observation * np.nan, "shape": np.ones(3)}.get(
                self.fault, observation
            )
            reward = {"reward": np.inf, "huge": 3e38}.get(self.fault, reward)
        return observation, reward, *rest


class Unrepeatable(Treadmill):
    """Ignores its seed."""

    def reset(self, *, seed=None, options=None):
        super().reset()
        return np.random.default_rng().random(1, np.float32), {}

    def step(self, action):
        return np.random.default_rng().random(1, np.float32), *super().step(action)[1:]


class Noise(gym.Env):
    """Random observations from any space."""

    def __init__(self, observation_space, action_space=None):
        self.observation_space = copy.deepcopy(observation_space)  # it holds the random stream
        self.action_space = action_space or spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation_space.sample(), 1.0, self.np_random.random() < 0.2, False, {}


class Gated(Treadmill):
    """After 30 steps it crawls while the file $GATE exists, so a test can catch it midway."""

    taken = 0

    def step(self, action):
        self.taken += 1
        if self.taken == 1:
            seen = Path(os.environ["GATE"]).with_name(f"gpus-{os.getpid()}")
            seen.write_text(os.environ.get("CUDA_VISIBLE_DEVICES", "all"))
        if self.taken > 30 and os.path.exists(os.environ["GATE"]):
            time.sleep(0.3)
        return super().step(action)


class Painted(Treadmill):
    """Renders the same thing every time."""

    render_mode = "rgb_array"

    def __init__(self, rendered):
        super().__init__()
        self.rendered = rendered

    def render(self):
        return self.rendered


class Paying(Treadmill):
    def __init__(self, pay, length=2):
        super().__init__(length)
        self.pay = pay

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.pay, *rest


TAXES = {"sales": 0.0}


class Shop(Treadmill):
    price = 5.0

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.price - TAXES["sales"], *rest


class Rebuilt(Treadmill, gym.utils.EzPickle):
    """Like Box2D's and MuJoCo's environments, it is copied by calling its constructor again."""

    def __init__(self):
        Treadmill.__init__(self)
        gym.utils.EzPickle.__init__(self)
        self.pay, self.bonus, self.simulator = 1.0, {"daily": 0.0}, threading.Lock()

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.pay + self.bonus["daily"], *rest


class Quitting(Treadmill):
    def step(self, action):
        sys.exit(0)


gym.register("Quits-v0", Quitting)
gym.register("Pennies-v0", Paying, kwargs={"pay": 0.00125, "length": 1})
gym.register("Gated-v0", Gated)
gym.register("Falls-v0", Faulty, kwargs={"fault": "raise", "after": 20})


def licensed(licences):
    """Returns an environment class of which only so many can be open at once."""

    class Licensed(Treadmill):
        in_use = 0

        def __init__(self):
            super().__init__()
            if Licensed.in_use == licences:
                raise RuntimeError("no licence left")
            Licensed.in_use += 1

        def close(self):
            Licensed.in_use -= 1

    return Licensed


class Camera(gym.Env):
    """Its images are noise."""

    observation_space = gym.spaces.Box(0, 255, (48, 48, 3), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return self.np_random.integers(256, size=(48, 48, 3), dtype=np.uint8), 0.0, False, False, {}
