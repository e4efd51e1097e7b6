"""Noisy layers with factorised Gaussian noise (Fortunato et al., 2018)."""

import tensorflow as tf

from kerasrl.compute.variables import filled_like
from kerasrl.networks.network import Network, Weights

INITIAL_SIGMA = 0.5


class NoisyLayers:
    """The network's dense weights are the means; each has a learned standard deviation here.

    Noise comes from an explicit seed, so there is no hidden generator to save or to share by
    mistake, and the exported model is the noise-free one by construction.
    """

    def __init__(self, network: Network) -> None:
        self._layers = network.dense_layers()
        self._count = len(network.weights)
        self.sigmas = []
        for kernel, bias in self._layers:
            weights = [network.weights[index] for index in (kernel, bias) if index is not None]
            self.sigmas += filled_like(weights, INITIAL_SIGMA / weights[0].shape[0] ** 0.5, "sigma")

    def draw(self, means_and_sigmas: Weights, seed: tf.Tensor) -> Weights:
        """Returns the network's weights with noise added. `seed` is two integers."""
        weights = list(means_and_sigmas[: self._count])
        sigmas = iter(means_and_sigmas[self._count :])
        sizes = [size for kernel, _ in self._layers for size in weights[kernel].shape]
        normal = tf.random.stateless_normal([sum(sizes)], seed)
        factors = iter(tf.split(tf.sign(normal) * tf.sqrt(tf.abs(normal)), sizes))
        for kernel, bias in self._layers:
            rows, columns = next(factors), next(factors)
            weights[kernel] = weights[kernel] + next(sigmas) * (rows[:, None] * columns)
            if bias is not None:
                weights[bias] = weights[bias] + next(sigmas) * columns
        return weights
