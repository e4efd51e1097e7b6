"""A quiet start of TensorFlow. Call `start_tensorflow` before importing anything that uses it."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator

from absl import logging

from kerasrl.errors import InputError


def start_tensorflow(threads: int | None = None, *, small_ops: bool = False) -> None:
    """Environment variables that the user has set are left as they are.

    With `small_ops` one op gets only half of the threads: such ops gain more from running beside
    each other and the emulator than from being split.
    """
    verbose = os.environ.get("TF_CPP_MIN_LOG_LEVEL", "3") != "3"
    if "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # off by default on AMD processors
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    with contextlib.nullcontext() if verbose else _held_back_stderr():
        import keras
        import tensorflow as tf

        tf.config.list_physical_devices()
    if keras.backend.backend() != "tensorflow":
        raise InputError(
            f"Keras is on its {keras.backend.backend()} backend. Set KERAS_BACKEND=tensorflow."
        )
    if threads:
        try:
            per_op = max(1, threads // 2) if small_ops else threads
            tf.config.threading.set_intra_op_parallelism_threads(per_op)
            tf.config.threading.set_inter_op_parallelism_threads(threads)
        except RuntimeError:
            logging.debug("TensorFlow is running already, and keeps its threads.")


def threads_in_use() -> int | None:
    """TensorFlow's threads, or None if it was started by other code and chose for itself."""
    import tensorflow as tf

    return tf.config.threading.get_inter_op_parallelism_threads() or None


def device_name() -> str:
    import tensorflow as tf

    return "GPU" if tf.config.list_logical_devices("GPU") else "CPU"


@contextlib.contextmanager
def _held_back_stderr() -> Iterator[None]:
    """TensorFlow's C++ side prints before it reads its log level. Show that only on failure."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
