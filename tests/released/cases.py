"""The calls that made the stored runs, and the values that are read from a run.

A user resumes a run by making the same call again, so the tests do that too.
"""

import hashlib
from typing import NamedTuple

import numpy as np

import kerasrl
from tests.support.replay import stored_transitions

LOSSES = ("loss", "policy_loss", "value_loss", "entropy")
OFTEN = {"save_freq": 100, "log_freq": 50, "eval_freq": 100, "eval_episodes": 2}
SMALL_DQN = OFTEN | {"hidden": [8], "learning_starts": 40, "batch_size": 8, "num_steps": 600}
SMALL_DQN |= {"replay_buffer_size": 160, "target_update_freq": 50}
PIXELS = {"env": "ALE/Breakout-v5", "torso": "small", "screen_size": 24, "max_episode_steps": 45}
ON_POLICY = OFTEN | {"hidden": [8], "num_envs": 2, "rollout_steps": 8, "num_steps": 600}


class Case(NamedTuple):
    agent: str
    settings: dict
    stopped_at: int = 240
    further_steps: int = 64


CASES = {
    "dqn-pixels": Case(
        "dqn",
        SMALL_DQN | PIXELS | {"prioritized": True, "noisy": True, "multi_step": 3, "num_envs": 2},
    ),
    "dqn-ram": Case(
        "dqn", SMALL_DQN | {"config": "ram", "env": "Breakout", "max_episode_steps": 45}
    ),
    "dqn-defaults": Case("dqn", {"env": "CartPole-v1"}, stopped_at=5_200),
    "dqn-quick": Case(
        "dqn", SMALL_DQN | PIXELS | {"config": "quick", "env": "Pong", "num_envs": 2}
    ),
    # These three have settings that 0.1.0 read in another way than later releases do.
    "dqn-states": Case("dqn", SMALL_DQN | {"config": "cartpole", "env": "FrozenLake-v1"}),
    "dqn-one-atom": Case("dqn", SMALL_DQN | {"config": "cartpole", "nb_atoms": 1}),
    "dqn-time-limit": Case(
        "dqn", SMALL_DQN | {"env": "MountainCar-v0", "max_episode_steps": 300}, further_steps=200
    ),
    "ppo-lstm": Case(
        "ppo", ON_POLICY | PIXELS | {"use_lstm": True, "lstm_size": 4, "minibatches": 2}
    ),
    "a2c": Case("a2c", ON_POLICY | {"config": "cartpole", "env": "Acrobot-v1"}),
    # One worker takes one more rollout, so that no race decides the loss.
    "a3c": Case(
        "a3c",
        OFTEN | {"config": "cartpole", "hidden": [8], "num_envs": 1, "num_steps": 320},
        stopped_at=320,
        further_steps=32,
    ),
}


def learn(case, **settings):
    return getattr(kerasrl, case.agent).learn(**case.settings | settings)


def outputs_of(policy):
    """For three fixed observations."""
    shape, dtype = policy.info["observation_shape"], np.dtype(policy.info["observation_dtype"])
    waves = np.sin(np.arange(3 * np.prod(shape, dtype=int))).reshape(3, *shape)
    largest = {"uint8": 255, "int64": 15}.get(dtype.name)
    observations = (np.abs(waves) * largest).round() if largest else waves
    outputs = policy.predict(observations.astype(dtype))
    return {name: value.tolist() for name, value in sorted(outputs.items())}


def replay_contents(folder):
    transitions = stored_transitions(folder)
    exact = ("observations", "actions", "next_observations")
    return {
        "size": len(transitions["actions"]),
        "sha256": {name: hashlib.sha256(transitions[name].tobytes()).hexdigest() for name in exact},
        "sums": {name: float(x.sum()) for name, x in transitions.items() if name not in exact},
    }


def continuation(case, folder):
    """Resumes the run for a few steps. Gives its counters, episodes and losses."""
    end, found = case.stopped_at + case.further_steps, {"episodes": [], "losses": []}

    def record(progress):
        found["episodes"] += [[game.score, game.length, game.step] for game in progress.games]
        losses = [progress.metrics[name] for name in LOSSES if name in progress.metrics]
        found["losses"] += [losses] if losses not in found["losses"][-1:] else []

    def has_gone_far_enough(progress):
        found.setdefault("counters", [progress.step, progress.episodes, progress.mean_score])
        return progress.step >= end

    longer = {"num_steps": end} if case.agent == "a3c" else {}
    learn(
        case, save_dir=folder, callbacks=[record], stopping_criterion=has_gone_far_enough, **longer
    )
    found["losses"] = found["losses"][-1:] if case.agent == "a3c" else found["losses"][:6]
    return found
