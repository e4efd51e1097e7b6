"""Proximal policy optimisation (Schulman et al., 2017)."""

import numpy as np

from kerasrl.agents.actor_critic.learner import ActorCriticLearner
from kerasrl.agents.actor_critic.loop import train_on_policy
from kerasrl.agents.actor_critic.losses import PPOLoss
from kerasrl.compute.optimizers import Adam
from kerasrl.config.actor_critic import PPOSettings
from kerasrl.networks.actor_critic import ActorCritic
from kerasrl.replay.rollout import Rollout
from kerasrl.training.run import Run


def train(settings: PPOSettings, run: Run) -> None:
    network = ActorCritic(
        run.network_builder(settings.initialization), settings.lstm_units, settings.shared_torso
    )
    loss = PPOLoss(settings.value_coef, settings.entropy_coef, settings.clip)
    adam, rng = Adam(network.weights, settings.adam_epsilon), run.rng("learner")
    learner = ActorCriticLearner(network, loss, adam, rng, settings.lr, settings.max_grad_norm)

    def learn_from(rollout: Rollout) -> dict[str, float]:
        sequences = rollout.with_standard_advantages().in_sequences(settings.sequence_length)
        orders = [rng.permutation(len(sequences.actions)) for _ in range(settings.epochs)]
        minibatches = np.reshape(orders, (settings.epochs * settings.minibatches, -1))
        return learner.update_on_each(sequences, minibatches, run.step)

    train_on_policy(settings, run, learner, learn_from)
