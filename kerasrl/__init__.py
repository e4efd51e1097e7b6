"""Deep reinforcement learning for Atari and other Gymnasium tasks, on TensorFlow and Keras 3.

The public API is what `__all__` names. Each part is imported when it is first used, so importing
this package loads neither TensorFlow nor the emulator.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kerasrl import losses
    from kerasrl.agents import a2c, a3c, dqn, ppo, sac, td3
    from kerasrl.agents.actor_critic.collector import RolloutCollector
    from kerasrl.agents.agent import Agent
    from kerasrl.agents.dqn.explorers import Explorer
    from kerasrl.agents.dqn.losses import Loss, Predictions
    from kerasrl.compute.graphs import compiled
    from kerasrl.compute.optimizers import Adam
    from kerasrl.config.run import RunSettings
    from kerasrl.config.setting import setting
    from kerasrl.envs.batched import BatchedEnv, Episode, TimeStep
    from kerasrl.errors import InputError, TrainingError
    from kerasrl.networks.actor_critic import ActorCritic
    from kerasrl.networks.builder import NetworkBuilder
    from kerasrl.networks.heads import (
        CategoricalHead,
        Head,
        ImplicitQuantileHead,
        QuantileHead,
        ScalarHead,
    )
    from kerasrl.networks.q_network import QNetwork
    from kerasrl.policy.evaluation import Evaluation
    from kerasrl.policy.files import load
    from kerasrl.policy.play import evaluate
    from kerasrl.policy.policy import Policy
    from kerasrl.replay.prioritized import PrioritizedReplayBuffer
    from kerasrl.replay.rollout import Rollout, generalized_advantages
    from kerasrl.replay.uniform import Batch, ReplayBuffer
    from kerasrl.runs.progress import Progress
    from kerasrl.schedules import (
        ConstantSchedule,
        ExponentialSchedule,
        LinearSchedule,
        PiecewiseSchedule,
        Schedule,
    )
    from kerasrl.specs import EnvSpec
    from kerasrl.state import Stateful
    from kerasrl.training.run import Run
    from kerasrl.video.recording import Video, record

__version__ = "0.3.0"

# Each module, with its public names.
_WITHOUT_TENSORFLOW = {
    "agents": "a2c a3c dqn ppo sac td3",
    "agents.agent": "Agent",
    "config.run": "RunSettings",
    "config.setting": "setting",
    "envs.batched": "BatchedEnv Episode TimeStep",
    "errors": "InputError TrainingError",
    "policy.evaluation": "Evaluation",
    "policy.files": "load",
    "replay.prioritized": "PrioritizedReplayBuffer",
    "replay.rollout": "Rollout generalized_advantages",
    "replay.uniform": "Batch ReplayBuffer",
    "runs.progress": "Progress",
    "schedules": "ConstantSchedule ExponentialSchedule LinearSchedule PiecewiseSchedule Schedule",
    "specs": "EnvSpec",
    "state": "Stateful",
}
_WITH_TENSORFLOW = {
    "": "losses",
    "agents.actor_critic.collector": "RolloutCollector",
    "agents.dqn.explorers": "Explorer",
    "agents.dqn.losses": "Loss Predictions",
    "compute.graphs": "compiled",
    "compute.optimizers": "Adam",
    "networks.actor_critic": "ActorCritic",
    "networks.builder": "NetworkBuilder",
    "networks.heads": "CategoricalHead Head ImplicitQuantileHead QuantileHead ScalarHead",
    "networks.q_network": "QNetwork",
    "policy.play": "evaluate",
    "policy.policy": "Policy",
    "training.run": "Run",
    "video.recording": "Video record",
}
_HOMES = {
    name: module
    for module, names in (_WITHOUT_TENSORFLOW | _WITH_TENSORFLOW).items()
    for name in names.split()
}

__all__ = [
    "ActorCritic",
    "Adam",
    "Agent",
    "Batch",
    "BatchedEnv",
    "CategoricalHead",
    "ConstantSchedule",
    "EnvSpec",
    "Episode",
    "Evaluation",
    "Explorer",
    "ExponentialSchedule",
    "Head",
    "ImplicitQuantileHead",
    "InputError",
    "LinearSchedule",
    "Loss",
    "NetworkBuilder",
    "PiecewiseSchedule",
    "Policy",
    "Predictions",
    "PrioritizedReplayBuffer",
    "Progress",
    "QNetwork",
    "QuantileHead",
    "ReplayBuffer",
    "Rollout",
    "RolloutCollector",
    "Run",
    "RunSettings",
    "ScalarHead",
    "Schedule",
    "Stateful",
    "TimeStep",
    "TrainingError",
    "Video",
    "a2c",
    "a3c",
    "compiled",
    "dqn",
    "evaluate",
    "generalized_advantages",
    "load",
    "losses",
    "ppo",
    "record",
    "sac",
    "setting",
    "td3",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _HOMES[name] in _WITH_TENSORFLOW:
        importlib.import_module(f"{__name__}.compute.startup").start_tensorflow()
    home = f"{__name__}.{_HOMES[name]}".rstrip(".")
    if _HOMES[name] in ("", "agents"):  # the name is a module's
        return importlib.import_module(f"{home}.{name}")
    return getattr(importlib.import_module(home), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
