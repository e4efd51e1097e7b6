"""A worker process: its own game and seed, and the loop of Mnih et al. (2016)."""

import contextlib
import cProfile
import gc
import multiprocessing
import os
import signal
import threading
import time
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from kerasrl.agents.a3c.config import Config
from kerasrl.agents.a3c.job import Job
from kerasrl.agents.a3c.shared import Shared
from kerasrl.agents.checks import require_finite
from kerasrl.compute.devices import hide_gpus
from kerasrl.compute.startup import start_tensorflow
from kerasrl.console import expendable_output
from kerasrl.envs.task import Task
from kerasrl.errors import InputError, TrainingError, show_warnings
from kerasrl.runs.folder import RunFolder
from kerasrl.runs.monitor import Monitor
from kerasrl.seeding import generator
from kerasrl.state import State

REPORT_SECONDS = 0.2


class Start(NamedTuple):
    """Where the run stands when a worker starts."""

    network: State
    games_filmed: int


@expendable_output()
def work(job: Job, start: Start, shared: Shared, index: int, parent: Connection) -> None:
    """Sends `(games, metrics)` as it goes, or the text of an error."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop
    threading.Thread(target=_end_with_parent, daemon=True).start()
    hide_gpus()
    show_warnings()
    try:
        with contextlib.ExitStack() as cleanup:
            _learn(job, start, shared, index, parent, cleanup)
    except (InputError, TrainingError) as error:
        parent.send(str(error))
    except Exception as error:  # noqa: BLE001 - whatever it is, the parent reports it
        parent.send(f"It raised {error!r}.")


def _learn(
    job: Job,
    start: Start,
    shared: Shared,
    index: int,
    parent: Connection,
    cleanup: contextlib.ExitStack,
) -> None:
    config = job.config
    start_tensorflow(config.threads, config.threads_per_op)
    gc.freeze()  # else every full collection walks all of TensorFlow
    from kerasrl.agents.a3c.learner import LocalLearner
    from kerasrl.agents.actor_critic.actor import Actor
    from kerasrl.agents.actor_critic.learner import build_network
    from kerasrl.compute.graphs import xla_allowed

    cleanup.enter_context(xla_allowed(config.xla))
    task, torso = job.unpack()
    network = build_network(config, task, torso)
    network.set_state(start.network)
    # The step is in the seed so that a resumed or replaced worker plays new games.
    rng = generator(config.seed, "worker", index, shared.steps_of(-1) + shared.steps_of(index))
    # Every core has a worker, so an emulator thread would add only the cost of waiting for it.
    envs = task.make(1, rng, threads=0, **_watchers(config, task, start, index, cleanup))
    cleanup.callback(envs.close)
    actor, learner = Actor(config, network, envs, rng), LocalLearner(config, network)
    reported_at = 0.0

    while shared.step < config.num_steps and not parent.poll():
        learner.load(shared.weights)
        rollout, games = actor.collect()
        gradient, metrics = learner.gradient(rollout)
        step = shared.step
        require_finite(metrics, step)
        rate = config.lr.value(step, config.num_steps)
        shared.apply(gradient, rate, config.rmsprop_decay, config.rmsprop_epsilon)

        if games or time.monotonic() - reported_at > REPORT_SECONDS:
            metrics |= {"learning_rate": rate, "explained_variance": rollout.explained_variance()}
            ended_at = step + config.rollout_steps
            games = [game.moved(env_index=index, step=ended_at) for game in games]
            parent.send((games, metrics))
            reported_at = time.monotonic()
        shared.count(index, config.rollout_steps)


def _watchers(
    config: Config, task: Task, start: Start, index: int, cleanup: contextlib.ExitStack
) -> dict[str, Any]:
    """Starts the profiler, and gives what `Task.make` needs for a video or a window."""
    options: dict[str, Any] = {}
    folder = RunFolder(config.save_dir) if config.save_dir else None
    if folder and config.profile:
        profiler = cProfile.Profile()
        cleanup.callback(profiler.dump_stats, folder.path / f"profile-{index}.out")
        profiler.enable()
    if folder and config.gym_monitor and index == 0:
        monitor = options["camera"] = Monitor(folder.videos, task.pictures_per_second)
        monitor.set_state({"game": start.games_filmed})
        monitor.begin_game()
        cleanup.callback(monitor.finish)
    if config.use_sdl and task.rom and index == 0:
        options["window"] = True
    return options


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
