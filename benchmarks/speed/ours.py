"""One workload on kerasrl's own `learn()`, with its logs on: ours.py WORKLOAD SECONDS [JSON]."""

import json
import sys
import tempfile

from stopwatch import Stopwatch
from workloads import WORKLOADS

import kerasrl


def note_first_step(stopwatch):
    """A callback would hear of it only after a whole rollout."""
    receive = kerasrl.BatchedEnv.receive

    def receive_once(envs):
        kerasrl.BatchedEnv.receive = receive
        time_step = receive(envs)
        stopwatch.note_step()
        return time_step

    kerasrl.BatchedEnv.receive = receive_once


if __name__ == "__main__":
    agent, settings = WORKLOADS[sys.argv[1]]
    settings |= json.loads(sys.argv[3]) if len(sys.argv) > 3 else {}
    stopwatch = Stopwatch(settings, float(sys.argv[2]))
    note_first_step(stopwatch)

    def is_done(progress):
        if stopwatch.is_done(progress.step):
            count = sum(weight.numpy().size for weight in progress.policy.model.trainable_weights)
            stopwatch.report(parameters=count)
            sys.exit()  # the last checkpoint and the export are no part of steady speed
        return False

    with tempfile.TemporaryDirectory() as folder:
        length = {"num_steps": 10**7, "eval_freq": 0}
        getattr(kerasrl, agent).learn(
            save_dir=folder, stopping_criterion=is_done, **length, **settings
        )
