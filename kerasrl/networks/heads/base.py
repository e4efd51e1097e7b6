"""What the learner and the exported policy ask of a head."""

import abc
from typing import Any, Self

import tensorflow as tf


class Head(abc.ABC):
    """`q_values` and `named_outputs` use `keras.ops`, since they also go into the saved model."""

    size: int  # K, the outputs for each action

    @classmethod
    @abc.abstractmethod
    def from_config(cls, config: Any) -> Self: ...

    @abc.abstractmethod
    def q_values(self, outputs: tf.Tensor) -> tf.Tensor:
        """[B, A, K] -> [B, A]."""

    @abc.abstractmethod
    def loss(
        self, taken: tf.Tensor, following: tf.Tensor, returns: tf.Tensor, discounts: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The loss and the priority of each sample: [B, K], [B, K], [B], [B] -> [B], [B].

        `taken` is the prediction for the action taken, `following` the target network's for the
        best next action.
        """

    def named_outputs(self, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        """What an exported policy returns beside `action` and `q_values`."""
        return {}

    def constants(self) -> dict[str, list[float]]:
        """The same, for outputs that do not depend on the observation."""
        return {}
