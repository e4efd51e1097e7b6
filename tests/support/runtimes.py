"""Runs exports in their own runtimes, where neither TensorFlow nor kerasrl can be imported.

runtimes.py FILE... reads `inputs.npz` beside each file, and saves outputs at batches of 1 and 7.
runtimes.py --pong FILE prints the score of one game.
"""

import json
import sys
import zipfile
from pathlib import Path

import numpy as np


def load(file):
    """Returns a function from named inputs to named outputs, and `policy.json`."""
    if file.suffix == ".tflite":
        from ai_edge_litert.interpreter import Interpreter

        runner = Interpreter(str(file)).get_signature_runner()
        return runner, json.loads(zipfile.ZipFile(file).read("policy.json"))
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    names = [output.name.removeprefix("next_") for output in session.get_outputs()]
    about = json.loads(session.get_modelmeta().custom_metadata_map["policy.json"])
    return lambda **inputs: dict(zip(names, session.run(None, inputs), strict=True)), about


def play_pong(file):
    import ale_py
    import gymnasium as gym

    gym.register_envs(ale_py)
    policy, about = load(file)
    env = gym.make(about["env"], frameskip=1, repeat_action_probability=0)
    env = gym.wrappers.AtariPreprocessing(env, screen_size=about["screen_size"])
    env = gym.wrappers.FrameStackObservation(env, about["frame_stack"])
    (observation, _), score, ends = env.reset(seed=0), 0, [False]
    while not any(ends):
        observation, reward, *ends, _ = env.step(policy(observation=observation[None])["action"][0])
        score += reward
    return score


if __name__ == "__main__":
    sys.modules["tensorflow"] = sys.modules["kerasrl"] = None
    if sys.argv[1] == "--pong":
        print(play_pong(Path(sys.argv[2])))
        sys.exit()
    for file in map(Path, sys.argv[1:]):
        policy, inputs = load(file)[0], np.load(file.with_name("inputs.npz"))
        for batch in (1, 7):
            outputs = policy(**{name: inputs[name][:batch] for name in inputs})
            np.savez(f"{file}-{batch}.npz", **outputs)
