"""A policy as a SavedModel."""

import json
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from kerasrl import atomic
from kerasrl.compute.keras_globals import default_keras_settings
from kerasrl.policy.graph import Tensors, constants_of, function_of
from kerasrl.policy.metadata import EXPORT_FILES, INFO_FILE


@default_keras_settings()
def export_saved_model(model: keras.Model, info: dict[str, Any], directory: Path) -> None:
    """Writes the export. Other files in `directory` stay there."""

    def serve(inputs: Tensors) -> Tensors:
        # oneDNN can take 100 times longer over a batch of 1 than of 2, so the row is doubled.
        # XLA would also avoid that, but not every SavedModel runtime has it.
        count = tf.shape(next(iter(inputs.values())))[0]
        rows = tf.minimum(tf.range(count + tf.cast(tf.equal(count, 1), tf.int32)), count - 1)
        padded = {name: tf.gather(x, rows) for name, x in inputs.items()}
        outputs = {name: x[:count] for name, x in model(padded, training=False).items()}
        return outputs | constants_of(info)

    def serve_rows(inputs: Tensors) -> Tensors:
        """TensorFlow Serving's row format needs a batch axis on every output."""
        count = tf.shape(next(iter(inputs.values())))[0]
        repeated = {k: tf.repeat(x[None], count, axis=0) for k, x in constants_of(info).items()}
        return dict(module.serve(*inputs.values())) | repeated

    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    module.serve = function_of(serve, info)
    signatures = {"serving_default": module.serve, "serving_rows": function_of(serve_rows, info)}
    directory.parent.mkdir(parents=True, exist_ok=True)
    with atomic.replacing(directory, EXPORT_FILES) as partial:
        try:
            tf.saved_model.save(module, str(partial), signatures=signatures)
        except tf.errors.OpError as error:
            raise OSError(f"Cannot write {directory}: {error.message}") from error
        (partial / INFO_FILE).write_text(json.dumps(info, indent=2) + "\n")
