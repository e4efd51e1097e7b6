import gymnasium as gym
from kerasrl import dqn

policy = dqn.learn(gym.make("CartPole-v1"), config="cartpole")
policy.export("cartpole")
