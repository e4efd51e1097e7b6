"""Synchronous advantage actor-critic (Mnih et al., 2016)."""

import keras

from kerasrl.agents.a2c.config import Config
from kerasrl.agents.actor_critic.actor import Actor
from kerasrl.agents.actor_critic.learner import Learner
from kerasrl.compute.optimizers import RMSProp
from kerasrl.runs.run import Run
from kerasrl.seeding import generator

# How far an update moved the policy takes another forward pass to measure.
UPDATES_BETWEEN_KL = 50


def train(config: Config, run: Run, torso: keras.Model | None) -> None:
    rmsprop = (config.rmsprop_decay, config.rmsprop_epsilon, config.rmsprop_style)
    learner = Learner(config, run.task, torso, lambda weights: RMSProp(weights, *rmsprop))
    actor = Actor(config, learner.network, run.make_envs(), generator(config.seed, "actor"))
    run.start(learner.policy, learner=learner, actor=actor)
    steps = config.num_envs * config.rollout_steps

    while run.continues():
        rollout, games = actor.collect()
        if config.standardize_advantages:
            rollout = rollout.with_standard_advantages()
        metrics = learner.update(rollout, run.step)

        updates = run.step // steps + 1
        if updates % UPDATES_BETWEEN_KL == 1:
            metrics["approx_kl"] = learner.divergence(rollout)
        metrics |= {"explained_variance": rollout.explained_variance(), "updates": updates}
        metrics |= learner.ranks(rollout, run.step, config.rank_freq)
        run.report(steps, games, metrics)
