import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Stall(gym.Env):
    observation_space = spaces.Dict(leftovers=spaces.Box(0, 100, (1,)), weekday=spaces.Discrete(7))
    action_space = spaces.Discrete(11)

    def __init__(self, price=5.0):
        self.price = price

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.leftovers = 0, 0
        return self.observation(), {}

    def step(self, action):
        order = 10 * action
        demand = self.np_random.poisson(80 if self.day % 7 >= 5 else 25)
        sold = min(demand, self.leftovers + order)
        wasted = max(self.leftovers - demand, 0)
        self.day, self.leftovers = self.day + 1, self.leftovers + order - sold - wasted
        profit = self.price * sold - 2 * order
        return self.observation(), profit, False, self.day == 28, {"wasted": wasted}

    def observation(self):
        return {"leftovers": np.float32([self.leftovers]), "weekday": self.day % 7}


import kerasrl

policy = kerasrl.ppo.learn(Stall, num_steps=50_000, log_info=["wasted"], save_dir="stall-run")

result = kerasrl.evaluate(policy, episodes=30)
print(f"{result.mean:.0f} ± {result.stdev:.0f}")


policy = kerasrl.ppo.learn(
    Stall, env_kwargs={"price": 3.0}, init_from="stall-run", freeze=["hidden_1"], num_steps=20_000
)


policy.export("stall-policy")


import tensorflow as tf

model = tf.saved_model.load("stall-policy")
saturday = {"leftovers": tf.constant([[12.0]]), "weekday": tf.constant([5], tf.int64)}
action = model.signatures["serving_default"](**saturday)["action"][0]
print(f"Order {10 * int(action)}")
