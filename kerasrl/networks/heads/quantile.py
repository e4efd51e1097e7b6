"""QR-DQN: evenly spaced quantiles of the return (Dabney et al., 2018)."""

from typing import Any, Self

import tensorflow as tf
from keras import ops

from kerasrl.losses.value import bellman_targets, quantile_huber
from kerasrl.networks.heads.base import Head


class QuantileHead(Head):
    def __init__(self, quantiles: int, kappa: float) -> None:
        self.size, self.kappa = quantiles, kappa

    @classmethod
    def from_config(cls, config: Any) -> Self:
        return cls(config.nb_atoms, config.kappa)

    def q_values(self, outputs: tf.Tensor) -> tf.Tensor:
        return ops.mean(outputs, axis=2)

    def loss(
        self, taken: tf.Tensor, following: tf.Tensor, returns: tf.Tensor, discounts: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        losses = quantile_huber(taken, bellman_targets(returns, discounts, following), self.kappa)
        return losses, losses

    def named_outputs(self, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"quantiles": outputs}
