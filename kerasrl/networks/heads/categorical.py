"""C51: probabilities of returns on a fixed support (Bellemare et al., 2017)."""

from typing import Any, Self

import numpy as np
import tensorflow as tf
from keras import ops

from kerasrl.losses.value import bellman_targets, categorical_kl, project
from kerasrl.networks.heads.base import Head


class CategoricalHead(Head):
    def __init__(self, atoms: int, vmin: float, vmax: float) -> None:
        self.size = atoms
        self.support = np.linspace(vmin, vmax, atoms, dtype=np.float32)

    @classmethod
    def from_config(cls, config: Any) -> Self:
        return cls(config.nb_atoms, config.vmin, config.vmax)

    def q_values(self, outputs: tf.Tensor) -> tf.Tensor:
        return ops.sum(ops.multiply(ops.softmax(outputs), self.support), axis=2)

    def loss(
        self, taken: tf.Tensor, following: tf.Tensor, returns: tf.Tensor, discounts: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        support = tf.constant(self.support)
        atoms = bellman_targets(returns, discounts, support)
        losses = categorical_kl(project(atoms, tf.nn.softmax(following), support), taken)
        return losses, losses

    def named_outputs(self, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"distribution": ops.softmax(outputs)}

    def constants(self) -> dict[str, list[float]]:
        return {"support": self.support.tolist()}
