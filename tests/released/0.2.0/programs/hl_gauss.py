"""HL-Gauss (Farebrother et al., 2024): Q-learning by classification, as a head of your own.

From this folder: kerasrl train dqn --config cartpole --head hl_gauss:HLGauss
"""

import numpy as np
import tensorflow as tf
from keras import ops

import kerasrl


class HLGauss(kerasrl.Head):
    """Spreads each scalar target over `nb_atoms` bins by a normal of `smoothing` bin widths."""

    def __init__(
        self, nb_atoms: int = 51, vmin: float = -20.0, vmax: float = 120.0, smoothing: float = 0.75
    ) -> None:
        self.size = nb_atoms
        self.edges = np.linspace(vmin, vmax, nb_atoms + 1, dtype=np.float32)
        self.centers = (self.edges[:-1] + self.edges[1:]) / 2
        self.sigma = smoothing * (vmax - vmin) / nb_atoms

    def q_values(self, outputs):
        return ops.sum(ops.multiply(ops.softmax(outputs), self.centers), axis=2)

    def loss(self, q_tm1, target_q_t, returns, discounts):
        targets = returns + discounts * self.q_values(target_q_t[:, None])[:, 0]
        targets = tf.clip_by_value(targets, self.edges[0], self.edges[-1])
        cdf = tf.math.erf((self.edges - targets[:, None]) / (self.sigma * 2**0.5))
        histogram = (cdf[:, 1:] - cdf[:, :-1]) / (cdf[:, -1:] - cdf[:, :1])
        losses = kerasrl.losses.categorical_kl(tf.nn.relu(histogram), q_tm1)
        return losses, losses

    def named_outputs(self, outputs):
        return {"distribution": ops.softmax(outputs)}

    def constants(self):
        return {"support": self.centers.tolist()}
