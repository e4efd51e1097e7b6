"""A3C's parent process. It evaluates and saves copies of the model that the workers train."""

import time

import keras
import numpy as np

from kerasrl.agents.a3c.config import Config
from kerasrl.agents.a3c.crew import Crew
from kerasrl.agents.a3c.job import Job
from kerasrl.agents.a3c.learner import LocalLearner
from kerasrl.agents.a3c.shared import Shared, flatten
from kerasrl.agents.a3c.worker import Start
from kerasrl.agents.actor_critic.learner import build_network, policy_of
from kerasrl.compute.variables import values_of
from kerasrl.runs.run import Run
from kerasrl.state import State

POLL_SECONDS = 0.2


class Snapshot:
    """The shared weights and statistics as they were at the last `take`."""

    def __init__(self, config: Config, run: Run, torso: keras.Model | None) -> None:
        self.network = build_network(config, run.task, torso)
        self._learner = LocalLearner(config, self.network)
        self._mean_squares = np.zeros_like(flatten(values_of(self.network.weights)))

    def share(self, num_workers: int, step: int) -> Shared:
        shared = Shared(len(self._mean_squares), num_workers)
        shared.weights[:] = flatten(values_of(self.network.weights))
        shared.mean_squares[:] = self._mean_squares
        shared.count(-1, step)
        return shared

    def take(self, shared: Shared) -> None:
        self._learner.load(shared.weights)
        self._mean_squares = shared.mean_squares.copy()

    def get_state(self) -> State:
        return {"network": self.network.get_state(), "mean_squares": self._mean_squares}

    def set_state(self, state: State) -> None:
        self.network.set_state(state["network"])
        self._mean_squares = state["mean_squares"]


def train(config: Config, run: Run, torso: keras.Model | None) -> None:
    model = Snapshot(config, run, torso)
    job = Job(config, run.task, torso)
    run.start(policy_of(model.network, config, run.task), model=model)
    if run.step:
        run.say("A3C resumes its weights, statistics and step count; its workers start new games.")
    shared = model.share(config.num_envs, run.step)

    def make_start() -> Start:
        return Start(model.network.get_state(), run.progress.episodes // config.num_envs)

    crew = Crew(job, make_start, shared)
    try:
        while run.continues():
            crew.keep_running()
            time.sleep(POLL_SECONDS)
            step = shared.step
            games, metrics = crew.news()
            model.take(shared)
            # Workers race, so a game's own count may lie just outside this report's stretch.
            games = [game.moved(step=min(max(game.step, run.step), step)) for game in games]
            metrics["updates"] = step // config.rollout_steps
            run.report(step - run.step, sorted(games, key=lambda game: game.step), metrics)
    finally:
        crew.close(gently=config.profile or config.gym_monitor)
