"""A worker process: its own environment and seed, and the loop of Mnih et al. (2016)."""

import contextlib
import cProfile
import gc
import time
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from kerasrl.agents.a3c.job import Job
from kerasrl.agents.a3c.shared import SharedParameters, flatten
from kerasrl.compute.startup import start_tensorflow
from kerasrl.config.actor_critic import A3CSettings
from kerasrl.envs.factory import EnvFactory
from kerasrl.errors import InputError, TrainingError
from kerasrl.loggers.video import VideoRecorder
from kerasrl.runs.folder import RunFolder
from kerasrl.seeding import generator
from kerasrl.state import State
from kerasrl.training.checks import require_finite

REPORT_SECONDS = 0.2


class Start(NamedTuple):
    """Where the run stands when a worker starts."""

    network: State
    episodes_filmed: int
    inherited_steps: int  # that the network's scaling stands for


def work(parent: Connection, job: Job, start: Start, shared: SharedParameters, index: int) -> None:
    """Sends `(episodes, metrics)` as it goes, or the text of an error."""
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
    shared: SharedParameters,
    index: int,
    parent: Connection,
    cleanup: contextlib.ExitStack,
) -> None:
    settings = job.settings
    start_tensorflow(settings.threads, settings.threads_per_op)
    gc.freeze()  # else every full collection walks all of TensorFlow
    from kerasrl.agents.a3c.learner import make_learner
    from kerasrl.agents.actor_critic.collector import RolloutCollector
    from kerasrl.compute.graphs import xla_allowed
    from kerasrl.compute.variables import values_of
    from kerasrl.networks.actor_critic import ActorCritic
    from kerasrl.networks.builder import NetworkBuilder
    from kerasrl.networks.inputs import example_observations
    from kerasrl.networks.scaler import scaler_for

    cleanup.enter_context(xla_allowed(settings.xla))
    env_factory, torso = job.unpack()
    scaler, examples = scaler_for(settings), example_observations(env_factory.spec)
    builder = NetworkBuilder(
        env_factory, settings, settings.seed, scaler, settings.initialization, torso, examples
    )
    network = ActorCritic(builder, settings.lstm_units, settings.shared_torso)
    network.set_state(start.network)
    # The step is in the seed so that a resumed or replaced worker plays new episodes.
    rng = generator(settings.seed, "worker", index, shared.steps_of(-1) + shared.steps_of(index))
    # Every core has a worker, so an emulator thread would add only the cost of waiting for it.
    watchers = _watchers(settings, env_factory, start, index, cleanup)
    envs = env_factory.make(1, rng, threads=0, training=True, first_index=index, **watchers)
    cleanup.callback(envs.close)
    returns = (settings.rollout_steps, settings.gamma, settings.gae_lambda)
    collector, learner = (
        RolloutCollector(network, envs, rng, *returns),
        make_learner(settings, network),
    )
    scaler.set_state({"unit": shared.statistics[0]})
    scaler.begin(start.inherited_steps)
    scaler.statistics, envs.observer = shared.statistics, None if index else scaler.observe
    reported_at = 0.0

    while shared.step < settings.num_steps and not parent.poll():
        scaler.fit(shared.steps_of(index))
        scaler.publish()
        learner.load(shared.weights)
        rollout, episodes = collector.collect()
        gradient, metrics = learner.gradient(rollout)
        step = shared.step
        require_finite(metrics, step)
        learning_rate = settings.lr(step)
        shared.apply(gradient, learning_rate, settings.rmsprop_decay, settings.rmsprop_epsilon)
        if network.torso.has_constraints:
            learner.load(shared.weights)
            shared.weights[:] = flatten(values_of(network.weights))

        if episodes or time.monotonic() - reported_at > REPORT_SECONDS:
            metrics |= {
                "learning_rate": learning_rate,
                "explained_variance": rollout.explained_variance(),
            }
            ended_at = step + settings.rollout_steps
            episodes = [episode._replace(env_index=index, step=ended_at) for episode in episodes]
            parent.send((episodes, metrics))
            reported_at = time.monotonic()
        shared.count(index, settings.rollout_steps)


def _watchers(
    settings: A3CSettings,
    env_factory: EnvFactory,
    start: Start,
    index: int,
    cleanup: contextlib.ExitStack,
) -> dict[str, Any]:
    """Starts the profiler, and returns what `EnvFactory.make` needs for a video or a window."""
    options: dict[str, Any] = {}
    folder = RunFolder(settings.save_dir) if settings.save_dir else None
    if folder and settings.profile:
        profiler = cProfile.Profile()
        cleanup.callback(profiler.dump_stats, folder.path / f"profile-{index}.out")
        profiler.enable()
    if folder and settings.gym_monitor and index == 0:
        recorder = options["camera"] = VideoRecorder(folder.videos, env_factory.frames_per_second)
        recorder.set_state({"game": start.episodes_filmed})
        recorder.begin_episode()
        cleanup.callback(recorder.finish)
    if settings.use_sdl and env_factory.rom and index == 0:
        options["window"] = True
    return options
