import gymnasium as gym

import kerasrl
from kerasrl import PiecewiseSchedule, dqn

env = gym.make("CartPole-v1")
policy = dqn.learn(
    env,
    config="cartpole",
    exploration=PiecewiseSchedule([(0, 1.0), (10_000, 0.05)], outside_value=0.05),
    num_steps=50_000,
)

observation, _ = env.reset()
action = policy.act(observation)

policy.export("cartpole")  # a SavedModel; or "cartpole.tflite", or "cartpole.onnx"
policy.save("cartpole.keras")
policy = kerasrl.load("cartpole.keras")  # or a run's folder, or its remote address


import keras
import numpy as np

from kerasrl import ppo


class Corridor(gym.Env):
    """Walk right to reach the goal."""

    observation_space = gym.spaces.Box(0, 10, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = int(self.np_random.integers(5))
        return np.array([self.place], np.float32), {}

    def step(self, action):
        self.place = max(0, self.place + 2 * action - 1)
        return np.array([self.place], np.float32), -0.1, self.place == 10, False, {}


torso = keras.Sequential(
    [keras.Input((1,)), keras.layers.Rescaling(0.1), keras.layers.Dense(32, "tanh")]
)
policy = ppo.learn(
    Corridor,
    network=torso,
    num_steps=20_000,
    max_episode_steps=50,
    callbacks=[lambda progress: print(progress.step, progress.metrics["entropy"])],
    stopping_criterion=lambda progress: progress.mean_score > -1,
)
