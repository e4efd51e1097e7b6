"""Parts as a user would write them, on the public API."""

import collections

import keras
import numpy as np
import tensorflow as tf

import kerasrl


class CountBonus(kerasrl.Explorer):
    """Prefers the actions that it has taken least."""

    def __init__(self, bonus: float = 1.0):
        self.bonus, self.counts = bonus, collections.Counter()

    def act(self, observations, step):
        counts = np.array([self.counts[action] for action in range(self.spec.actions.n)])
        noise = self.rng.random(counts.shape)
        actions = (self.q_values(observations) + noise + self.bonus / (1 + counts)).argmax(axis=1)
        self.counts.update(actions.tolist())
        return actions

    def observe(self, time_step, step):
        return {"bonus": self.bonus}


class ExpectedSarsa(kerasrl.Loss):
    """Bootstraps from a uniformly random action, and counts its updates in a variable."""

    def __init__(self):
        self.updates = tf.Variable(0.0)

    def __call__(self, head, predictions, batch):
        uniform = tf.nn.softmax(0 * head.q_values(predictions.target_q_t))
        q_tm1 = kerasrl.losses.select_actions(predictions.q_tm1, batch.actions)
        mixed = head.mix(predictions.target_q_t, uniform)
        losses, priorities = head.loss(q_tm1, mixed, batch.returns, batch.discounts)
        return losses, priorities, {"own_updates": self.updates.assign_add(1)}


class Averaged(ExpectedSarsa):
    def __call__(self, *arguments):
        losses, priorities, metrics = super().__call__(*arguments)
        return tf.reduce_mean(losses), priorities, metrics


def torso(width: int = 8):
    return keras.Sequential([keras.layers.Dense(width, "tanh")])


def needy(colour):
    return CountBonus()
