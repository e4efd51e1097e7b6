"""One workload on kerasrl's own `learn()`, with its logs on: ours.py WORKLOAD SECONDS [JSON]."""

import collections
import json
import pkgutil
import sys
import tempfile
import time

from stopwatch import Stopwatch
from workloads import WORKLOADS

import kerasrl

# The main thread's time. The emulator and the update count only for as long as it waits for them.
PARTS = {
    "update": [
        "agents.dqn.learner:QLearner.update",
        "agents.actor_critic.learner:ActorCriticLearner.update",
    ],
    "acting": [
        "agents.dqn.explorers:EpsilonGreedy.act",
        "agents.actor_critic.collector:RolloutCollector.collect",
    ],
    "emulator": ["envs.batched:BatchedEnv.send", "envs.batched:BatchedEnv.receive"],
    "replay": [
        "replay.uniform:ReplayBuffer.add",
        "replay.uniform:ReplayBuffer.sample",
        "replay.prioritized:PrioritizedReplayBuffer.update_priorities",
        "replay.rollout:Rollout.select",
    ],
    "logging": ["training.run:Run.report"],
}


def time_parts(stopwatch):
    """Returns a counter that gathers each part's seconds, less those of the parts inside it."""
    seconds = collections.Counter()

    def timed(part, method):
        def wrapper(*args):
            start, counted = time.perf_counter(), sum(seconds.values())
            result = method(*args)
            if stopwatch.is_running:
                seconds[part] += time.perf_counter() - start - (sum(seconds.values()) - counted)
            return result

        return wrapper

    for part, names in PARTS.items():
        for name in names:
            owner, method = name.rsplit(".", 1)
            kind = pkgutil.resolve_name(f"kerasrl.{owner}")
            setattr(kind, method, timed(part, getattr(kind, method)))
    return seconds


if __name__ == "__main__":
    agent, settings = WORKLOADS[sys.argv[1]]
    settings |= json.loads(sys.argv[3]) if len(sys.argv) > 3 else {}
    stopwatch, parts = Stopwatch(settings, float(sys.argv[2])), []

    def is_done(progress):
        if not parts:  # only now, so that learn() is the one to start TensorFlow
            parts.append(time_parts(stopwatch))
        if stopwatch.is_done(progress.step):
            shares = {part: spent / stopwatch.elapsed for part, spent in parts[0].items()}
            count = sum(weight.numpy().size for weight in progress.policy.model.trainable_weights)
            stopwatch.report(parameters=count, shares=shares)
            sys.exit()  # the last checkpoint and the export are no part of steady speed
        return False

    with tempfile.TemporaryDirectory() as folder:
        learn = getattr(kerasrl, agent).learn
        learn("Pong", save_dir=folder, eval_freq=0, stopping_criterion=is_done, **settings)
