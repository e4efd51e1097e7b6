"""Tiny tasks with other spaces than an array and a Discrete, whose best actions are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Identity(gym.Env):
    """Pays 1 for repeating the observation, for 10 steps."""

    def __init__(self, space):
        self.observation_space = self.action_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.time, self.shown = 0, self.observation_space.sample()
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float(np.all(action == self.shown))
        self.time, self.shown = self.time + 1, self.observation_space.sample()
        return self.shown, reward, self.time == 10, False, {}


class Locked(gym.Env):
    """Two steps, each paying its action. The second allows only actions 0 and 1.

    With gamma 0.5, Q at the first is [0.5, 1.5, 2.5]. Without the mask it would be [1, 2, 3].
    """

    action_space = spaces.Discrete(3)

    def __init__(self, form="method"):
        self.form, self.observation_space = form, spaces.Discrete(2)
        if form == "method":
            self.action_masks = self.mask
        if form == "key":
            self.observation_space = spaces.Dict(
                time=spaces.Discrete(2), action_mask=spaces.MultiBinary(3)
            )

    def mask(self):
        return np.array([1, 1, self.time == 0], np.int8)

    def seen(self):
        time = min(self.time, 1)
        return {"time": time, "action_mask": self.mask()} if self.form == "key" else time

    def info(self):
        return {"action_mask": self.mask()} if self.form == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.seen(), self.info()

    def step(self, action):
        assert self.mask()[action], "a forbidden action"
        self.time += 1
        return self.seen(), float(action), self.time == 2, False, self.info()


class Guess(gym.Env):
    """One step, which pays `pay` for telling whether the observation is above `center`."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)

    def __init__(self, center=0.0, size=1.0, pay=1.0):
        self.center, self.size, self.pay = center, size, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return np.float32([self.center + self.size * (2 * self.side - 1)]), {}

    def step(self, action):
        is_right = action == self.side
        return np.float32([self.center]), self.pay * is_right, True, False, {"right": is_right}


class Target(gym.Env):
    """Pays 1 at the action BEST and less around it. It is cut off after each step."""

    BEST = np.array([[12.0], [-0.25]])
    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(np.float32([[10], [-1]]), np.float32([[20], [0]]))
    render_mode = "rgb_array"

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action) and action.dtype == np.float32
        misses = (action - self.BEST) / [[5], [0.5]]
        return np.ones(1, np.float32), 1 - float(np.sum(misses**2)), False, True, {}

    def render(self):
        return np.zeros((32, 32, 3), np.uint8)


NESTED = spaces.Dict(
    camera=spaces.Box(0, 255, (24, 24, 3), np.uint8),
    arm=spaces.Tuple([spaces.Box(-1, 1, (2,), np.float64), spaces.Discrete(3, start=1)]),
    state=spaces.Dict(lamps=spaces.MultiBinary(2), gears=spaces.MultiDiscrete([2, 5])),
)


def doubled(env):
    return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)


class Cue(gym.Env):
    """Ten steps, each paying `pay` for matching the sign of the first number. Random play gets 5.

    At its hundredth step it gives a `reading` or a `reward` that is wrong.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (3,))

    def __init__(self, reading=None, reward=None, center=0.0, pay=1.0, continuous=False):
        self.reading, self.reward, self.center, self.pay, self.steps = (
            reading,
            reward,
            center,
            pay,
            0,
        )
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def show(self):
        self.side = int(self.np_random.integers(2))
        cue = (2 * self.side - 1) * self.np_random.uniform(0.5, 1.5)
        return np.float32([self.center + cue, self.np_random.normal(), 0])

    def step(self, action):
        self.time, self.steps = self.time + 1, self.steps + 1
        reward, observation = self.pay * ((np.sum(action) > 0) == self.side), self.show()
        if self.steps == 100:
            observation[0], reward = self.reading or observation[0], self.reward or reward
        return observation, reward, self.time == 10, False, {}


class Gamble(gym.Env):
    """One step. Action 0 pays `sure`. Action 1 pays `usual`, and once in 100 times `stake`."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, sure, usual, stake):
        self.sure, self.usual, self.stake = sure, usual, stake

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        risky = self.stake if self.np_random.random() < 0.01 else self.usual
        return np.ones(1, np.float32), risky if action else self.sure, True, False, {}


class Investment(gym.Env):
    """A sure 70, or pay 100 and get 200 six steps later: 0.99^6 * 200 - 100 is 88.3."""

    observation_space, action_space = spaces.Discrete(7), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        if self.time == 1:
            return 1, (70.0, -100.0)[action], not action, False, {}
        return self.time % 7, 200.0 * (self.time == 7), self.time == 7, False, {}
