"""Twin delayed DDPG (Fujimoto et al., 2018)."""

import numpy as np
import tensorflow as tf

from kerasrl.agents.continuous import ContinuousLearner, Metrics, train_continuous
from kerasrl.compute.variables import copies_of, move_towards
from kerasrl.config.continuous import TD3Settings
from kerasrl.networks.actor_and_critics import ActorAndCritics
from kerasrl.networks.builder import NetworkBuilder
from kerasrl.schedules import Schedule
from kerasrl.training.run import Run


class TD3Learner(ContinuousLearner):
    def __init__(
        self,
        network: ActorAndCritics,
        rng: np.random.Generator,
        learning_rate: Schedule,
        tau: float,
        action_noise: Schedule,
        target_noise: float,
        target_noise_clip: float,
        policy_delay: int,
    ) -> None:
        super().__init__(network, rng, learning_rate, tau)
        self.target_actor = copies_of(network.actor_weights, "target")
        self._action_noise, self.policy_delay = action_noise, policy_delay
        self._target_noise, self._clip = target_noise, target_noise_clip

    def next_values(self, observations: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        features = self.network.features(observations, self.target)
        noise = tf.clip_by_value(self._target_noise * noise, -self._clip, self._clip)
        actions = tf.clip_by_value(self.network.actor(features, self.target_actor) + noise, -1, 1)
        return tf.reduce_min(self.network.critics(features, actions, self.target), axis=1)

    def update_actor(
        self, features: tf.Tensor, noise: tf.Tensor, learning_rate: tf.Tensor
    ) -> Metrics:
        network = self.network
        with tf.GradientTape() as tape:
            actions = network.actor(features, network.actor_weights)
            loss = -tf.reduce_mean(network.critics(features, actions, network.critic_weights)[:, 0])
        self.actor_adam.apply(tape.gradient(loss, network.actor_weights), learning_rate)
        move_towards(self.target_actor, network.actor_weights, self._tau)
        return {"actor_loss": loss}

    def explore(self, outputs: np.ndarray, step: int, rng: np.random.Generator) -> np.ndarray:
        noise = self._action_noise(step) * rng.standard_normal(outputs.shape, np.float32)
        return np.asarray(np.clip(outputs + noise, -1, 1))


def make_learner(settings: TD3Settings, run: Run, builder: NetworkBuilder) -> TD3Learner:
    network = ActorAndCritics(builder, settings.num_critics, stochastic=False)
    noise = (settings.action_noise, settings.target_noise, settings.target_noise_clip)
    return TD3Learner(
        network, run.rng("learner"), settings.lr, settings.target_tau, *noise, settings.policy_delay
    )


def train(settings: TD3Settings, run: Run) -> None:
    train_continuous(settings, run, lambda builder: make_learner(settings, run, builder))
