import gymnasium as gym
from kerasrl import dqn

policy = dqn.learn(gym.make("CartPole-v1"))  # or an environment class of your own
policy.export("cartpole")  # a SavedModel; or "cartpole.tflite", or "cartpole.onnx"
