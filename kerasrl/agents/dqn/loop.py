"""Deep Q-learning (Mnih et al., 2015)."""

from typing import Any

import keras

from kerasrl.agents.dqn.config import Config
from kerasrl.agents.dqn.exploration import EpsilonGreedy, ParameterNoise
from kerasrl.agents.dqn.learner import Learner
from kerasrl.envs.backend import Spaces
from kerasrl.replay.prioritized import PrioritizedReplay
from kerasrl.replay.uniform import Replay
from kerasrl.runs.run import Run
from kerasrl.schedules import periods_between
from kerasrl.seeding import generator


def train(
    config: Config,
    run: Run,
    torso: keras.Model | None,
    optimizer: keras.optimizers.Optimizer | None = None,
) -> None:
    learner = Learner(config, run.task, torso, optimizer)
    explore = ParameterNoise if config.param_noise else EpsilonGreedy
    explorer = explore(config, learner, run.task.spaces.num_actions)
    envs, replay, beta = run.make_envs(), make_replay(config, run.task.spaces), config.beta()
    replay.begin(envs.observations)
    run.start(learner.policy, envs=envs, replay=replay, learner=learner, explorer=explorer)
    if envs.restarted:
        replay.begin(envs.observations)
    if (config.learning_starts or 0) >= config.num_steps:
        run.say(f"The run ends before its first update, at step {config.learning_starts:,}.")

    while run.continues():
        before, after = run.step, run.step + envs.num_envs
        actions = explorer.act(envs.observations, before)
        envs.send(actions)  # the emulator works while the network learns

        metrics: dict[str, float] = {}
        for _ in range(updates_due(config, before, after) if len(replay) else 0):
            batch, slots = replay.sample(config.batch_size, beta.value(after, config.num_steps))
            priorities, metrics = learner.update(batch, after)
            replay.update_priorities(slots, priorities)
        if periods_between(before, after, config.target_update_freq or 0):
            learner.copy_to_target()

        step = envs.receive()
        replay.add(actions, *config.learning_signal(step), step)
        metrics |= explorer.observe(step, before) | replay.metrics()
        run.report(envs.num_envs, step.games, metrics)


def updates_due(config: Config, before: int, after: int) -> int:
    start = min(max(before, config.learning_starts or 0), after)
    return periods_between(start, after, config.learning_freq) * config.gradient_steps


def make_replay(config: Config, spaces: Spaces) -> Replay:
    shape = (config.replay_buffer_size, spaces, config.num_envs, generator(config.seed, "replay"))
    returns: dict[str, Any] = {"n_step": config.multi_step, "gamma": config.gamma}
    if config.prioritized:
        alpha, epsilon = config.prioritized_alpha, config.prioritized_eps
        return PrioritizedReplay(*shape, **returns, alpha=alpha, epsilon=epsilon)
    return Replay(*shape, **returns)
