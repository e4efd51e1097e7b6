"""Soft actor-critic, with a tuned entropy coefficient (Haarnoja et al., 2018)."""

import math

import numpy as np
import tensorflow as tf

from kerasrl.agents.continuous import ADAM_EPSILON, ContinuousLearner, Metrics, train_continuous
from kerasrl.compute.optimizers import Adam
from kerasrl.config.continuous import SACSettings
from kerasrl.networks.actor_and_critics import ActorAndCritics
from kerasrl.networks.builder import NetworkBuilder
from kerasrl.schedules import Schedule
from kerasrl.training.run import Run


class SACLearner(ContinuousLearner):
    def __init__(
        self,
        network: ActorAndCritics,
        rng: np.random.Generator,
        learning_rate: Schedule,
        tau: float,
        initial_entropy_coef: float,
        target_entropy: float,
    ) -> None:
        super().__init__(network, rng, learning_rate, tau)
        self.log_alpha = tf.Variable(math.log(initial_entropy_coef), name="log_alpha")
        self.alpha_adam, self._target_entropy = Adam([self.log_alpha], ADAM_EPSILON), target_entropy

    def next_values(self, observations: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        network = self.network
        actions, log_probs = network.distribution.reparameterized(network.act(observations), noise)
        q_t = network.critics(network.features(observations, self.target), actions, self.target)
        return tf.reduce_min(q_t, axis=1) - tf.exp(self.log_alpha) * log_probs

    def update_actor(
        self, features: tf.Tensor, noise: tf.Tensor, learning_rate: tf.Tensor
    ) -> Metrics:
        network, alpha = self.network, tf.exp(self.log_alpha)
        with tf.GradientTape() as tape:
            parameters = network.actor(features, network.actor_weights)
            actions, log_probs = network.distribution.reparameterized(parameters, noise)
            q = tf.reduce_min(network.critics(features, actions, network.critic_weights), axis=1)
            loss = tf.reduce_mean(alpha * log_probs - q)
        self.actor_adam.apply(tape.gradient(loss, network.actor_weights), learning_rate)
        entropy = -tf.reduce_mean(log_probs)
        # This is the gradient of log(alpha) * (entropy - target).
        self.alpha_adam.apply([entropy - self._target_entropy], learning_rate)
        return {"actor_loss": loss, "entropy": entropy, "entropy_coef": alpha}

    def explore(self, outputs: np.ndarray, step: int, rng: np.random.Generator) -> np.ndarray:
        return self.network.distribution.sample(outputs, rng)


def make_learner(settings: SACSettings, run: Run, builder: NetworkBuilder) -> SACLearner:
    network = ActorAndCritics(builder, settings.num_critics, stochastic=True)
    entropy = (settings.initial_entropy_coef, settings.target_entropy)
    return SACLearner(network, run.rng("learner"), settings.lr, settings.target_tau, *entropy)


def train(settings: SACSettings, run: Run) -> None:
    train_continuous(settings, run, lambda builder: make_learner(settings, run, builder))
