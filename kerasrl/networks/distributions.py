"""The distribution of a stochastic policy, for each kind of action spec."""

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from kerasrl.losses import select_actions
from kerasrl.networks.builder import NetworkBuilder
from kerasrl.specs import DiscreteActions

POLICY_GAIN = 0.01


class Categorical:
    """A softmax over discrete actions. Its parameters are logits, [B, A].

    `sample` and `sampled_log_prob` work on arrays, since acting is faster outside a graph.
    """

    def __init__(self, actions: DiscreteActions) -> None:
        self._actions = actions

    def build(self, builder: NetworkBuilder, features: keras.KerasTensor) -> keras.KerasTensor:
        """Adds the layers that compute the parameters."""
        return builder.dense(features, self._actions.n, POLICY_GAIN, "logits")

    def log_prob(self, logits: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        return select_actions(tf.nn.log_softmax(logits), actions)

    def entropy(self, logits: tf.Tensor) -> tf.Tensor:
        return -tf.reduce_sum(tf.nn.softmax(logits) * tf.nn.log_softmax(logits), axis=1)

    def mode(self, logits: keras.KerasTensor) -> keras.KerasTensor:
        """Returns the likeliest actions, as the environment takes them."""
        return ops.cast(ops.argmax(logits, axis=1), "int64") + self._actions.start

    def named_outputs(self, logits: keras.KerasTensor) -> dict[str, keras.KerasTensor]:
        """Returns what an exported policy gives."""
        return {"action": self.mode(logits), "logits": logits}

    def parameters(self, outputs: dict[str, np.ndarray]) -> np.ndarray:
        """Returns the parameters from what an exported policy gave."""
        return outputs["logits"]

    def sample(self, logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draws an action for each row, by the Gumbel-max trick."""
        actions: np.ndarray = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        return actions

    def sampled_log_prob(self, logits: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Returns what `log_prob` would, for arrays with any leading axes."""
        chosen = np.take_along_axis(logits, actions[..., None], axis=-1)[..., 0]
        return np.asarray(chosen - np.logaddexp.reduce(logits, axis=-1))


def distribution_for(actions: DiscreteActions) -> Categorical:
    return Categorical(actions)
