"""Starts TensorFlow quietly, with its threads and on its device. This module does not load it."""

import contextlib
import contextvars
import ctypes
import gc
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kerasrl.core.errors import InputError, warn

CPU_INFO = Path("/proc/cpuinfo")


def start_tensorflow(threads: int | None = None, threads_per_op: int | None = None) -> None:
    """Imports TensorFlow quietly, and sets its threads.

    Environment variables that the user has set are left as they are.
    If TensorFlow is running already, it keeps its threads.
    """
    with _quiet_start():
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


@contextlib.contextmanager
def quiet_import() -> Iterator[None]:
    """Surrounds an import. If that loads TensorFlow, it starts as with `start_tensorflow`."""
    if "tensorflow" in sys.modules:
        yield
        return
    with _quiet_start():
        yield
    if "tensorflow" in sys.modules:
        start_tensorflow()


@contextlib.contextmanager
def _quiet_start() -> Iterator[None]:
    """Sets the variables that TensorFlow reads as it loads. They stay only if it does load."""
    wanted = {"TF_CPP_MIN_LOG_LEVEL": "3", "KERAS_BACKEND": "tensorflow"}
    if platform.machine() in ("x86_64", "AMD64"):  # TensorFlow leaves it off on AMD's
        wanted["TF_ENABLE_ONEDNN_OPTS"] = "1"
    added = wanted.keys() - os.environ.keys() if "tensorflow" not in sys.modules else set()
    is_verbose = os.environ.get("TF_CPP_MIN_LOG_LEVEL", "3") != "3"
    os.environ.update({name: wanted[name] for name in added})
    try:
        with _paused_collector(), contextlib.nullcontext() if is_verbose else held_back_stderr():
            yield
    finally:
        for name in added if "tensorflow" not in sys.modules else ():
            del os.environ[name]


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


_CHOSEN = contextvars.ContextVar("chosen_device", default="")


def choose_device(device: str) -> None:
    """Applies `--device`, once TensorFlow has been imported and before it has run anything."""
    import tensorflow as tf

    has_gpu = bool(tf.config.get_visible_devices("GPU"))
    if device == "cpu" and has_gpu:
        try:
            tf.config.set_visible_devices([], "GPU")
        except RuntimeError:
            raise InputError(
                "--device cpu comes too late: this process has used the GPU already. Start it "
                'with CUDA_VISIBLE_DEVICES="".'
            ) from None
    elif device != "cpu" and not has_gpu:
        reason = _why_gpu_is_unused()
        if device == "gpu":
            raise InputError(f"--device gpu: {reason or 'TensorFlow finds no GPU.'}")
        if reason and not tf.config.list_physical_devices("GPU"):
            warn(f"{reason} Running on the CPU, as --device cpu does without this warning.")


@contextlib.contextmanager
def computing_on(device: str) -> Iterator[None]:
    """Keeps the variables and graphs that are made inside on a device, and hides no other."""
    import tensorflow as tf

    token = _CHOSEN.set(device)
    try:
        with tf.device(device):
            yield
    finally:
        _CHOSEN.reset(token)


def chosen_device() -> str:
    return _CHOSEN.get()


def device_name() -> str:
    import tensorflow as tf

    return "GPU" if tf.config.list_logical_devices("GPU") and not chosen_device() else "CPU"


def bfloat16_is_faster() -> bool:
    """Returns whether there is no GPU, and the processor has bfloat16 instructions in reach."""
    # Only oneDNN uses them, and a TensorFlow that other code has loaded may have left it off.
    has_onednn = os.environ.get(
        "TF_ENABLE_ONEDNN_OPTS", "0" if "tensorflow" in sys.modules else "1"
    )
    has_instructions = CPU_INFO.exists() and b"avx512_bf16" in CPU_INFO.read_bytes()
    return has_onednn == "1" and has_instructions and not driver_finds_gpu()


def _why_gpu_is_unused() -> str | None:
    """Returns None if the machine has no GPU."""
    import tensorflow as tf

    if tf.config.list_physical_devices("GPU"):
        return "The GPU was hidden from TensorFlow earlier in this process."
    if not driver_finds_gpu():
        return None
    cause = (
        "TensorFlow cannot load CUDA's libraries (TF_CPP_MIN_LOG_LEVEL=0 shows more)"
        if tf.test.is_built_with_cuda()
        else "this TensorFlow was built without CUDA"
    )
    return f'A GPU was found, but {cause}. Run: pip install "tensorflow[and-cuda]".'


def driver_finds_gpu() -> bool:
    """Asks NVIDIA's driver, which is there without CUDA and heeds CUDA_VISIBLE_DEVICES."""
    try:
        driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(0)
    except OSError:
        return False
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return not failed and count.value > 0
