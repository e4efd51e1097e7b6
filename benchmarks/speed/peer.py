"""One workload on a peer, in the peers' environment: peer.py sb3|sbx WORKLOAD SECONDS THREADS."""

import os
import sys

import ale_py
import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.atari_wrappers import ClipRewardEnv
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack
from stopwatch import Stopwatch
from torch import nn
from workloads import WORKLOADS

gym.register_envs(ale_py)


class Slim(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 512)
        convolutions = [nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 32, 3, 1)]
        self.layers = nn.Sequential(
            *(x for convolution in convolutions for x in (convolution, nn.ReLU())),
            nn.Flatten(),
            nn.Linear(32 * 7 * 7, 512),
            nn.ReLU(),
        )

    def forward(self, observations):
        return self.layers(observations)


class Timed(BaseCallback):
    def __init__(self, stopwatch):
        super().__init__()
        self._stopwatch, self._is_done = stopwatch, False

    def _on_rollout_start(self):
        self._is_done = self._stopwatch.is_done(self.num_timesteps)

    def _on_step(self):
        self._stopwatch.note_step()
        return not self._is_done


def pixels(num_envs, seed=0, game="Pong", **wrappers):
    games = make_atari_env(f"{game}NoFrameskip-v4", num_envs, seed, wrapper_kwargs=wrappers)
    return VecFrameStack(games, 4)


def ram():
    game = gym.make("ALE/Pong-v5", obs_type="ram", repeat_action_probability=0.0)
    scaled = gym.spaces.Box(0, 1, (128,), np.float32)
    return gym.wrappers.TransformObservation(
        ClipRewardEnv(game), lambda x: x.astype(np.float32) / 255, scaled
    )


def let_sbx_take_three_layers(sizes):
    """Its Q-network always has two layers of one size."""
    import flax.linen
    import sbx.dqn.policies

    class QNetwork(sbx.dqn.policies.QNetwork):
        @flax.linen.compact
        def __call__(self, x):
            for size in sizes:
                x = flax.linen.relu(flax.linen.Dense(size)(x))
            return flax.linen.Dense(self.n_actions)(x)

    sbx.dqn.policies.QNetwork = QNetwork


def model_for(library, agent, settings):
    if "torso" in settings:
        policy, env, network = "CnnPolicy", pixels(settings["num_envs"], 0, settings["env"]), {}
    else:
        env = ram() if settings.get("obs_type") == "ram" else gym.make(settings["env"])
        policy, network = "MlpPolicy", {"net_arch": settings["hidden"]}
    kind, options = getattr(library, agent.upper()), {"learning_rate": settings.get("lr", 7e-4)}
    if agent in ("ppo", "a2c"):
        options |= {"n_steps": settings["rollout_steps"], "ent_coef": 0.01}
    else:
        options |= {
            "buffer_size": settings["replay_buffer_size"],
            "learning_starts": settings["learning_starts"],
            "batch_size": settings["batch_size"],
            "train_freq": settings["learning_freq"],
        }
    if agent == "ppo":
        steps = settings["num_envs"] * settings["rollout_steps"]
        options |= {"n_epochs": settings["epochs"], "batch_size": steps // settings["minibatches"]}
        network = network or {"features_extractor_class": Slim, "net_arch": []}
    if agent == "a2c":
        network = {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": 1e-5}}
    if agent == "dqn":
        options |= {
            "target_update_interval": settings["target_update_freq"],
            "exploration_initial_eps": settings["exploration"],
            "exploration_final_eps": settings["exploration"],
        }
        if library.__name__ != "sbx":  # which never clips
            options["max_grad_norm"] = settings["max_grad_norm"]
        elif "torso" in settings:
            network = {"net_arch": [512]}
        elif len(settings["hidden"]) > 2:
            let_sbx_take_three_layers(settings["hidden"])
    if settings.get("head") == "quantile":
        from sb3_contrib import QRDQN

        kind, network = QRDQN, {"n_quantiles": settings["nb_atoms"]}
    return kind(policy, env, policy_kwargs=network, **options)


def parameters_of(policy):
    if not isinstance(policy, nn.Module) or not list(policy.parameters()):
        import jax

        states = [getattr(policy, f"{name}_state", None) for name in ("qf", "vf", "actor")]
        return sum(x.size for state in states if state for x in jax.tree.leaves(state.params))
    return sum(x.numel() for name, x in policy.named_parameters() if "target" not in name)


if __name__ == "__main__":
    name, workload, seconds, threads = sys.argv[1:]
    agent, settings = WORKLOADS[workload]
    torch.set_num_threads(int(threads))
    if name == "sbx":
        os.environ["NPROC"] = threads  # the size of XLA's thread pools
    library = __import__({"sb3": "stable_baselines3", "sbx": "sbx"}[name])
    stopwatch, model = Stopwatch(settings, float(seconds)), model_for(library, agent, settings)
    model.learn(10**7, callback=Timed(stopwatch))
    stopwatch.report(parameters=parameters_of(model.policy))
