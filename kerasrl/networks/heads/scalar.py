"""One value an action (Mnih et al., 2015)."""

from typing import Any, Self

import tensorflow as tf
from keras import ops

from kerasrl.losses.value import bellman_targets, huber
from kerasrl.networks.heads.base import Head


class ScalarHead(Head):
    size = 1

    @classmethod
    def from_config(cls, config: Any) -> Self:
        return cls()

    def q_values(self, outputs: tf.Tensor) -> tf.Tensor:
        return ops.squeeze(outputs, axis=2)

    def loss(
        self, taken: tf.Tensor, following: tf.Tensor, returns: tf.Tensor, discounts: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        errors = (bellman_targets(returns, discounts, following) - taken)[:, 0]
        return huber(errors), tf.abs(errors)
