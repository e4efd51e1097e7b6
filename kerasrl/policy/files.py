"""Loads a saved policy. What can be refused is refused before TensorFlow loads."""

import os
from typing import TYPE_CHECKING

from kerasrl.compute.startup import start_tensorflow
from kerasrl.errors import InputError, reason_of
from kerasrl.policy.metadata import read_info
from kerasrl.policy.model_file import ModelFile

if TYPE_CHECKING:
    from kerasrl.policy.policy import Policy


def load(
    path: str | os.PathLike[str], model: str | None = None, *, remote_endpoint: str | None = None
) -> "Policy":
    """Loads a policy from a run's folder or from one of its `.keras` files.

    Args:
        path: The folder or the file; its address on remote storage, from which only the model is
            fetched; or "pong", the agent that comes with kerasrl.
        model: In a folder, "final" or "best". By default the final model, or the best so far
            while the run has not ended.
        remote_endpoint: The URL of a storage server other than the provider's.
    """
    return load_file(ModelFile(path, model, remote_endpoint))


def load_file(file: ModelFile) -> "Policy":
    info = read_info(file.path, file)
    start_tensorflow()
    import keras

    from kerasrl.compute.keras_globals import default_keras_settings
    from kerasrl.policy.older_keras import for_installed_keras
    from kerasrl.policy.policy import Policy

    try:
        with default_keras_settings(), for_installed_keras(file.path) as path:
            return Policy(keras.saving.load_model(path, compile=False, safe_mode=True), info)
    except Exception as error:
        if isinstance(error, OSError) and error.errno:  # the system's doing, not the file's
            raise
        reason = (str(error).strip() or reason_of(error)).splitlines()[-1][:300]
        raise InputError(
            f"Keras cannot load {file}: {reason} If the network has layers of your own, register "
            "them with keras.saving.register_keras_serializable and import them first."
        ) from error
