import numpy as np
import tensorflow as tf

import kerasrl


class ClippedDoubleQ(kerasrl.Loss):
    """Bootstraps from the action whose lesser value, of the two networks', is highest."""

    def __call__(self, head, predictions, batch):
        lesser = tf.minimum(head.q_values(predictions.q_t), head.q_values(predictions.target_q_t))
        target_q_t = kerasrl.losses.select_actions(predictions.target_q_t, tf.argmax(lesser, 1))
        q_tm1 = kerasrl.losses.select_actions(predictions.q_tm1, batch.actions)
        losses, priorities = head.loss(q_tm1, target_q_t, batch.returns, batch.discounts)
        return losses, priorities, {"lesser_q": lesser}


class NoisyValues(kerasrl.Explorer):
    def __init__(self, value_noise: float = 0.1):
        self.scale = value_noise

    def act(self, observations, step):
        q_values = self.q_values(observations)
        return np.argmax(self.rng.normal(q_values, self.scale), axis=1)


policy = kerasrl.dqn.learn(
    config="cartpole", loss=ClippedDoubleQ, explorer=NoisyValues, value_noise=1, num_steps=64_000
)
