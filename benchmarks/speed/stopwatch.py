"""Steady speed and peak memory, measured the same way for all libraries."""

import json
import operator
import resource
import sys
import time

# By then all have filled their caches, compiled their graphs and made their first updates.
WARM_UP_STEPS = 320


class Stopwatch:
    """Times whole rounds of playing and learning, for at least `seconds`."""

    def __init__(self, settings, seconds):
        self._round = settings.get("learning_freq") or (
            settings["num_envs"] * settings["rollout_steps"]
        )
        self._seconds = seconds
        self._first = self.first_step_at = None
        self.steps = self.elapsed = self.busy = 0

    @property
    def is_running(self):
        return self._first is not None and self.elapsed < self._seconds

    def note_step(self):
        """Call it when an environment has taken a step."""
        self.first_step_at = self.first_step_at or time.time()

    def is_done(self, step):
        """Call it between rounds, with the steps taken so far."""
        if step >= WARM_UP_STEPS and step % self._round == 0:
            now = (step, time.perf_counter(), time.process_time())
            self._first = self._first or now
            self.steps, self.elapsed, self.busy = map(operator.sub, now, self._first)
        return self.elapsed >= self._seconds

    def report(self, **more):
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak *= 1 if sys.platform == "darwin" else 1024
        rates = {"speed": self.steps / self.elapsed, "cores": self.busy / self.elapsed}
        print(json.dumps(rates | {"memory": peak, "first_step_at": self.first_step_at, **more}))
