"""Warns when returns do not fit in a fixed support."""

import tensorflow as tf

from kerasrl.compute.graphs import Compiled
from kerasrl.errors import warn
from kerasrl.losses import bellman_targets, select_actions
from kerasrl.networks.heads import CategoricalHead
from kerasrl.networks.q_network import QNetwork
from kerasrl.replay.uniform import Batch

MOST_CLIPPED = 0.25


class SaturationWatch:
    def __init__(self, network: QNetwork, head: CategoricalHead) -> None:
        self._network, self._support, self._has_warned = network, head.support, False
        self._is_saturated = Compiled(self._graph, xla=False)

    def __call__(self, batch: Batch) -> None:
        if not self._has_warned and self._is_saturated(*batch):
            self._has_warned = True
            low, high = self._support[[0, -1]]
            warn(
                f"Returns fall outside the support of {low:g} to {high:g}, so the values are "
                "wrong. Widen --vmin and --vmax, or use --normalize-rewards without them, which "
                "fits the support to the returns."
            )

    def _graph(self, *columns: tf.Tensor) -> tf.Tensor:
        """Returns whether much of the targets' mass is clipped, or all of some target's."""
        batch, adapter = Batch(*columns), self._network.adapter
        outputs = adapter.adapt_outputs(
            self._network.scaled_outputs(batch.next_observations), batch.next_observations
        )
        best = select_actions(outputs, tf.argmax(adapter.q_values(outputs), axis=1))
        batch, (low, high) = adapter.adapt_batch(batch), self._support[[0, -1]]
        atoms = bellman_targets(batch.returns, batch.discounts, tf.constant(self._support))
        is_outside = tf.abs(atoms - (low + high) / 2) > 0.501 * (high - low)
        clipped = tf.reduce_sum(tf.where(is_outside, tf.nn.softmax(best[:, : adapter.size]), 0), 1)
        is_any_lost = tf.reduce_any(tf.reduce_all(is_outside, 1))
        return (tf.reduce_mean(clipped) > MOST_CLIPPED) | is_any_lost
