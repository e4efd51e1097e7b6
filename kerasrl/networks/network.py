"""A Keras model as a function of its weights.

A target network, a noisy network and a perturbed one are then just other lists of weights for
the same model, and the user's torso never has to be cloned.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasrl.compute.graphs import fused
from kerasrl.compute.keras_globals import default_keras_settings
from kerasrl.compute.patches import BATCH_SIZES, DistinctPatches
from kerasrl.compute.precision import in_bfloat16
from kerasrl.compute.variables import restore, values_of
from kerasrl.networks.shifts import shifted
from kerasrl.state import State

Weights = Sequence[tf.Tensor]


class Network:
    """`inputs` scales observations and has nothing to train; `body` has all the rest.

    `features` is the body's last hidden layer, if that is not its output. `convolutions` are the
    body's first layers, if they are to reuse patches.
    """

    def __init__(
        self,
        inputs: keras.Model,
        body: keras.Model,
        features: keras.KerasTensor | None,
        bfloat16_layers: Sequence[keras.Layer],
        convolutions: Sequence[keras.layers.Conv2D],
    ) -> None:
        self._bfloat16_layers = bfloat16_layers
        self.inputs, self.body, self._features = inputs, body, features
        self.weights = [variable.value for variable in body.trainable_variables]
        self.is_small = not any(len(weight.shape) > 2 for weight in self.weights)
        self._scale = fused(lambda observations: inputs(observations))  # noqa: PLW0108
        self._patches = None
        if convolutions:
            self._patches = DistinctPatches(
                [(c.kernel_size[0], c.strides[0]) for c in convolutions]
            )
            self._rest = keras.Model(convolutions[-1].output, body.output)

    def __call__(
        self, weights: Weights, observations: tf.Tensor, offsets: tf.Tensor | None = None
    ) -> Any:
        """`offsets` shift the images once scaled, since the mean frame fits only unshifted ones."""
        if self._patches and offsets is None and observations.shape[0] in BATCH_SIZES:
            split = len(weights) - len(self._rest.trainable_variables)
            convolved = self._patches(weights[:split], observations)
            return self._rest.stateless_call(weights[split:], [], convolved, training=False)[0]
        scaled = self._scale(observations)
        if offsets is not None:
            scaled = fused(shifted)(scaled, offsets)
        with in_bfloat16(self._bfloat16_layers):
            outputs, _ = self.body.stateless_call(
                weights, self.body.non_trainable_variables, scaled, training=False
            )
        return outputs

    @default_keras_settings()
    def features(self, observations: np.ndarray) -> np.ndarray:
        """[B, ...] -> [B, features]. It is asked for rarely, so nothing is compiled."""
        hidden = (
            self.body if self._features is None else keras.Model(self.body.input, self._features)
        )
        chunks = np.array_split(observations, -(-len(observations) // 64))
        return np.concatenate([hidden(self.inputs(chunk), training=False) for chunk in chunks])

    def acts_best_in_xla(self, batch_size: int) -> bool:
        """oneDNN's convolutions beat XLA's, except on a batch of 1, where they take 100x longer."""
        return self.is_small or batch_size == 1

    def dense_layers(self) -> list[tuple[int, int | None]]:
        """Where in `weights` each trainable dense layer has its kernel and its bias."""
        places = {id(variable): at for at, variable in enumerate(self.body.trainable_variables)}
        return [
            (places[id(layer.kernel)], places.get(id(layer.bias)))
            for layer in all_layers(self.body)
            if isinstance(layer, keras.layers.Dense) and id(layer.kernel) in places
        ]

    def get_state(self) -> State:
        return {"weights": values_of(self.inputs.weights + self.body.weights)}

    def set_state(self, state: State) -> None:
        restore(self.inputs.weights + self.body.weights, state["weights"])
        for layer in all_layers(self.inputs) + all_layers(self.body):
            if isinstance(layer, keras.layers.Normalization):
                layer.finalize_state()  # it computes with constants made from its weights


def all_layers(model: keras.Model) -> list[keras.Layer]:
    """Returns the model's layers, with those of each model inside it in that model's place."""
    nested = (all_layers(x) if isinstance(x, keras.Model) else [x] for x in model.layers)
    return list(dict.fromkeys(layer for layers in nested for layer in layers))
