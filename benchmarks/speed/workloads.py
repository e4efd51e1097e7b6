"""The work that all libraries do, under kerasrl's names for the settings."""

# Exploration is already at its end, so that nearly every step needs the network.
_DQN = {
    "num_envs": 1,
    "batch_size": 32,
    "learning_freq": 4,
    "learning_starts": 200,
    "replay_buffer_size": 100_000,
    "target_update_freq": 10_000,
    "double_q": False,
    "exploration": 0.01,
    "max_grad_norm": 10,
    "lr": 1e-4,
    "head": "scalar",
}
# Beyond Atari, kerasrl's defaults learn in other ways than its peers'. These turn that off. The
# scaling of observations and rewards stays on, though the peers do none.
_TEXTBOOK = {
    "dueling": False,
    "layer_norm": False,
    "multi_step": 1,
    "average_updates": 0,
    "exploration_repeats": 1,
}
_PONG, _CARTPOLE = {"env": "Pong", "config": "atari"}, {"env": "CartPole-v1", "hidden": [64, 64]}

WORKLOADS = {
    "dqn": ("dqn", _PONG | _DQN | {"torso": "nature"}),
    "qrdqn": ("dqn", _PONG | _DQN | {"torso": "nature", "head": "quantile", "nb_atoms": 200}),
    "enduro": ("dqn", _PONG | _DQN | {"env": "Enduro", "torso": "nature"}),
    "ppo": (
        "ppo",
        _PONG
        | {"torso": "slim", "num_envs": 8, "rollout_steps": 128, "epochs": 3, "minibatches": 32},
    ),
    "a2c": ("a2c", _PONG | {"torso": "nature", "num_envs": 16, "rollout_steps": 5}),
    "ram": ("dqn", _PONG | _DQN | {"obs_type": "ram", "hidden": [256, 128, 64]}),
    "small-dqn": ("dqn", _CARTPOLE | _DQN | _TEXTBOOK),
    "small-ppo": (
        "ppo",
        _CARTPOLE
        | {"num_envs": 1, "rollout_steps": 2048, "epochs": 10, "minibatches": 32, "lr": 3e-4},
    ),
    "sac": (
        "sac",
        {"env": "Pendulum-v1", "hidden": [256, 256], "batch_size": 256, "lr": 3e-4}
        | {"layer_norm": False, "action_noise": 0}
        | {"learning_starts": 200, "learning_freq": 1, "replay_buffer_size": 100_000},
    ),
}
# SBX has neither QR-DQN nor A2C, and its PPO cannot share convolutions with the critic.
IN_SBX = ("dqn", "enduro", "ram", "small-dqn", "small-ppo", "sac")
FROM_PIXELS = ("dqn", "qrdqn", "enduro", "ppo", "a2c")
