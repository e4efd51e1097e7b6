"""A policy as a SavedModel."""

import json
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from kerasrl import atomic
from kerasrl.compute.keras_globals import default_keras_settings
from kerasrl.policy.metadata import EXPORT_FILES, INFO_FILE


@default_keras_settings()
def export_saved_model(model: keras.Model, info: dict[str, Any], directory: Path) -> None:
    """Writes the export. Other files in `directory` stay there."""
    shape, dtype = info["observation_shape"], info["observation_dtype"]
    signature = [tf.TensorSpec([None, *shape], dtype, "observation")]
    if info["state_size"]:
        signature.append(tf.TensorSpec([None, info["state_size"]], tf.float32, "state"))

    def serve(observation: tf.Tensor, state: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        # oneDNN can take 100 times longer over a batch of 1 than of 2, so the row is doubled.
        # XLA would also avoid that, but not every SavedModel runtime has it.
        count = tf.shape(observation)[0]
        rows = tf.minimum(tf.range(count + tf.cast(tf.equal(count, 1), tf.int32)), count - 1)
        inputs = {"observation": observation, "state": state}
        padded = {spec.name: tf.gather(inputs[spec.name], rows) for spec in signature}
        outputs = {name: x[:count] for name, x in model(padded, training=False).items()}
        return outputs | {name: tf.constant(c) for name, c in info["constants"].items()}

    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    module.serve = tf.function(serve, input_signature=signature, autograph=False)
    directory.parent.mkdir(parents=True, exist_ok=True)
    with atomic.replacing(directory, EXPORT_FILES) as partial:
        try:
            tf.saved_model.save(module, str(partial), signatures={"serving_default": module.serve})
        except tf.errors.OpError as error:
            raise OSError(f"Cannot write {directory}: {error.message}") from error
        (partial / INFO_FILE).write_text(json.dumps(info, indent=2) + "\n")
