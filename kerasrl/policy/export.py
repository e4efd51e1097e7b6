"""A policy as a SavedModel."""

import inspect
import json
import keyword
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from kerasrl import atomic
from kerasrl.compute.keras_globals import default_keras_settings
from kerasrl.policy.metadata import EXPORT_FILES, INFO_FILE, inputs_of
from kerasrl.specs import state_name


@default_keras_settings()
def export_saved_model(model: keras.Model, info: dict[str, Any], directory: Path) -> None:
    """Writes the export. Other files in `directory` stay there."""
    inputs = inputs_of(info)
    signature = [tf.TensorSpec([None, *x["shape"]], x["dtype"], name) for name, x in inputs.items()]
    if info["state_size"]:
        signature.append(tf.TensorSpec([None, info["state_size"]], tf.float32, state_name(inputs)))

    def serve(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        # oneDNN can take 100 times longer over a batch of 1 than of 2, so the row is doubled.
        # XLA would also avoid that, but not every SavedModel runtime has it.
        count = tf.shape(tensors[0])[0]
        rows = tf.minimum(tf.range(count + tf.cast(tf.equal(count, 1), tf.int32)), count - 1)
        padded = {spec.name: tf.gather(x, rows) for spec, x in zip(signature, tensors, strict=True)}
        outputs = {name: x[:count] for name, x in model(padded, training=False).items()}
        return outputs | {name: tf.constant(c) for name, c in info["constants"].items()}

    # So that it can be called with the inputs' names.
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    names = [f"{x.name}_" if keyword.iskeyword(x.name) else x.name for x in signature]
    vars(serve)["__signature__"] = inspect.Signature(
        [inspect.Parameter(name, kind) for name in names]
    )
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
