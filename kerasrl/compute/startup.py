"""A quiet start of TensorFlow. Call `start_tensorflow` before importing anything that uses it."""

import contextlib
import gc
import os
import platform
import sys
import tempfile
from collections.abc import Iterator

from kerasrl.errors import InputError


def start_tensorflow(threads: int | None = None, threads_per_op: int | None = None) -> None:
    """Imports TensorFlow quietly, and sets its threads.

    Environment variables that the user has set are left as they are.
    If TensorFlow is running already, it keeps its threads.
    """
    verbose = os.environ.get("TF_CPP_MIN_LOG_LEVEL", "3") != "3"
    if "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        if platform.machine() in ("x86_64", "AMD64"):  # TensorFlow leaves it off on AMD's
            os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
        os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    with _paused_collector(), contextlib.nullcontext() if verbose else held_back_stderr():
        import keras
        import tensorflow as tf

        gpus = tf.config.list_physical_devices("GPU")
    if "TF_FORCE_GPU_ALLOW_GROWTH" not in os.environ:
        # It is too late if the program has used a GPU, and needless if it has limited one.
        with contextlib.suppress(RuntimeError, ValueError):
            for gpu in gpus:
                tf.config.experimental.set_memory_growth(gpu, True)
    if keras.backend.backend() != "tensorflow":
        raise InputError(
            f"Keras is on its {keras.backend.backend()} backend. Set KERAS_BACKEND=tensorflow."
        )
    if threads:
        with contextlib.suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(threads_per_op or threads)
            tf.config.threading.set_inter_op_parallelism_threads(threads)


def threads_in_use() -> int | None:
    """Returns TensorFlow's threads, or None if other code started it and it chose for itself."""
    import tensorflow as tf

    return tf.config.threading.get_inter_op_parallelism_threads() or None


@contextlib.contextmanager
def _paused_collector() -> Iterator[None]:
    """Pauses garbage collection, which slows an import that makes next to no garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def held_back_stderr() -> Iterator[None]:
    """Hides what TensorFlow prints whatever its log level, unless the block fails."""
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
