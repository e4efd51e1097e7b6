"""Play an exported Atari policy with TensorFlow and Gymnasium alone: play_export.py DIR [GAMES]."""

import json
import sys
from pathlib import Path

import ale_py
import gymnasium as gym
import tensorflow as tf

folder, games = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 10
about = json.loads((folder / "policy.json").read_text())
model = tf.saved_model.load(folder)
policy = model.signatures["serving_default"]

gym.register_envs(ale_py)
env = gym.make(
    about["env"],
    frameskip=1,
    repeat_action_probability=about["sticky_actions"],
    full_action_space=about.get("full_action_space", False),
    mode=about.get("game_mode"),
    difficulty=about.get("difficulty"),
)
env = gym.wrappers.AtariPreprocessing(
    env, frame_skip=about["frame_skip"], screen_size=about["screen_size"]
)
env = gym.wrappers.FrameStackObservation(env, about["frame_stack"])

scores = []
for seed in range(games):
    observation, _ = env.reset(seed=seed)
    score, ended = 0.0, False
    while not ended:
        action = policy(observation=tf.constant(observation[None]))["action"][0]
        observation, reward, terminated, truncated, _ = env.step(int(action))
        score, ended = score + reward, terminated or truncated
    scores.append(score)
print(scores, "mean", sum(scores) / games)
