"""What a stored replay gives to a learner, whatever its layout on disk."""

import numpy as np

from kerasrl.agents.dqn.loop import make_replay
from kerasrl.runs.archive import read_checkpoint
from tests.support.runs import checkpoints, resolved


def stored_transitions(folder):
    """Every transition of a DQN run's newest checkpoint, by environment and then by slot."""
    config, task = resolved("dqn", None, f"{folder}/args.json")
    state = read_checkpoint(checkpoints(folder)[-1])["replay"]
    replay = make_replay(config, task.spaces)
    replay.set_state(state)
    slots = np.flatnonzero(replay.ready)
    transitions = replay.gather(slots, np.ones(len(slots)))._asdict()
    del transitions["weights"]
    if config.prioritized:
        transitions["priorities"] = replay.get_state()["priorities"][slots]
    return transitions
