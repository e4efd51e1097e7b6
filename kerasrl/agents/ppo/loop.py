"""Proximal policy optimisation (Schulman et al., 2017)."""

import statistics

import keras

from kerasrl.agents.actor_critic.actor import Actor
from kerasrl.agents.actor_critic.learner import Learner
from kerasrl.agents.ppo.config import Config
from kerasrl.compute.optimizers import Adam
from kerasrl.runs.run import Run
from kerasrl.seeding import generator


def train(config: Config, run: Run, torso: keras.Model | None) -> None:
    learner = Learner(config, run.task, torso, lambda weights: Adam(weights, config.adam_epsilon))
    actor = Actor(config, learner.network, run.make_envs(), generator(config.seed, "actor"))
    run.start(learner.policy, learner=learner, actor=actor)
    steps = config.num_envs * config.rollout_steps

    while run.continues():
        rollout, games = actor.collect()
        sequences = rollout.with_standard_advantages().in_sequences(config.sequence_length or 1)
        clip = config.clip.value(run.step, config.num_steps)

        updates = []
        for _ in range(config.epochs):
            order = learner.rng.permutation(len(sequences.actions))
            for minibatch in order.reshape(config.minibatches, -1):
                updates.append(learner.update(sequences.select(minibatch), run.step, clip))

        metrics = {name: statistics.fmean(u[name] for u in updates) for name in updates[0]}
        metrics |= {"explained_variance": rollout.explained_variance(), "clip": clip}
        metrics |= learner.ranks(rollout, run.step, config.rank_freq)
        run.report(steps, games, metrics | {"updates": run.step // steps + 1})
