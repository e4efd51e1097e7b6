"""Whole episodes, played to judge a policy."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from kerasrl.console import heartbeat
from kerasrl.envs.batched import BatchedEnv, Episode
from kerasrl.envs.factory import EnvFactory
from kerasrl.networks.distributions import distribution_for
from kerasrl.policy.policy import Policy

MAX_ENVS = 16

Outputs = dict[str, np.ndarray]


@dataclasses.dataclass
class EvaluationProgress:
    """How far an evaluation has come."""

    episodes: int
    finished: int = 0
    steps: int = 0

    def describe(self) -> str:
        return f"Evaluating: {self.finished:,} of {self.episodes:,} episodes, {self.steps:,} steps"


def play_each_set(
    policy: Policy,
    env_factory: EnvFactory,
    count: int,
    rng: np.random.Generator,
    threads: int,
    *,
    quiet: bool = False,
    **how: Any,
) -> list[list[Episode]] | None:
    """Plays `count` new episodes, and as many on held-out levels if there are any. See `play`."""
    factories = list(filter(None, (env_factory, env_factory.held_out())))
    progress, sets = EvaluationProgress(count * len(factories)), []
    with heartbeat(progress.describe, quiet=quiet):
        for factory in factories:
            with contextlib.closing(factory.make(envs_for(count), rng, threads=threads)) as envs:
                if not (episodes := play(policy, envs, count, rng, progress=progress, **how)):
                    return None
            sets.append(episodes)
    return sets


def envs_for(episodes: int) -> int:
    """Returns a number of environments among which the episodes divide about evenly."""
    rounds = -(-episodes // MAX_ENVS)
    return -(-episodes // rounds)


def play(
    policy: Policy,
    envs: BatchedEnv,
    count: int,
    rng: np.random.Generator,
    *,
    epsilon: float,
    sample: bool,
    go_on: Callable[[Outputs], bool] = lambda outputs: True,
    progress: EvaluationProgress | None = None,
) -> list[Episode] | None:
    """Returns `count` episodes, or None if `go_on`, which sees each step's outputs, stops it.

    Each environment is given its number of episodes beforehand. Taking the first to finish would
    favour short ones.
    """
    progress, num_envs = progress or EvaluationProgress(count), envs.num_envs
    quotas = [len(range(index, count, num_envs)) for index in range(num_envs)]
    episodes: list[list[Episode]] = [[] for _ in quotas]
    distribution, state = distribution_for(envs.spec.actions), None
    while any(len(played) < quota for played, quota in zip(episodes, quotas, strict=True)):
        outputs = policy.predict(envs.observations, state)
        if not go_on(outputs):
            return None
        if sample:
            actions = distribution.sample(distribution.parameters(outputs), rng)
        else:
            actions = envs.spec.actions.from_env(outputs["action"])
        explores = rng.random(num_envs) < epsilon
        step = envs.step(np.where(explores, envs.spec.actions.sample(rng, num_envs), actions))
        if "state" in outputs:
            state = outputs["state"] * ~step.ended[:, None]
        for episode in step.episodes:
            if len(episodes[episode.env_index]) < quotas[episode.env_index]:
                episodes[episode.env_index].append(episode)
                progress.finished += 1
        progress.steps += num_envs
    return [episode for played in episodes for episode in played]
