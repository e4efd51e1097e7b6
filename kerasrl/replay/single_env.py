"""A faster `add` for one environment, where NumPy's cost for each call outweighs all else."""

import numpy as np

from kerasrl.envs.batched import TimeStep
from kerasrl.replay.uniform import ReplayBuffer


class SingleEnvReplayBuffer(ReplayBuffer):
    """Adds a step in the middle of an episode with plain integers, and any other as usual."""

    def add(self, actions: np.ndarray, step: TimeStep) -> None:
        is_closed = step.terminals[0] or step.terminated[0] or step.truncated[0]
        if is_closed or not isinstance(self.frames, np.ndarray):
            super().add(actions, step)
            return
        time, length = int(self.written[0]), self._length
        last, slot = (time - 1) % length, time % length
        self.actions[last], self.rewards[last] = actions[0], step.rewards[0]
        self.terminal[last], self.acted[last] = False, True
        if step.levels is not None and len(self.levels):
            self.levels[last] = step.levels[0]

        oldest_pending = (time - self._n_step) % length
        if self.acted[oldest_pending] and not self.ready[oldest_pending]:
            self.ready[oldest_pending], self._size = True, self._size + 1
        self.age[slot] = min(int(self.age[last]) + 1, self._stack - 1)
        self.frames[slot] = step.observations[0, -1] if self._spec.stack else step.observations[0]
        self.acted[slot], self.written[0] = False, time + 1
        if self.ready[no_longer_whole := (time + self._stack - 1) % length]:
            self.ready[no_longer_whole], self._size = False, self._size - 1
