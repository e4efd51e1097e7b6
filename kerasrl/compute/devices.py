"""Which device TensorFlow computes on, and why a GPU goes unused."""

import contextlib
import contextvars
import ctypes
from collections.abc import Iterator

from kerasrl.errors import InputError, warn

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


def _why_gpu_is_unused() -> str | None:
    """Returns None if the machine has no GPU."""
    import tensorflow as tf

    if tf.config.list_physical_devices("GPU"):
        return "The GPU was hidden from TensorFlow earlier in this process."
    if not _driver_finds_gpu():
        return None
    cause = (
        "TensorFlow cannot load CUDA's libraries (TF_CPP_MIN_LOG_LEVEL=0 shows more)"
        if tf.test.is_built_with_cuda()
        else "this TensorFlow was built without CUDA"
    )
    return f'A GPU was found, but {cause}. Run: pip install "tensorflow[and-cuda]".'


def _driver_finds_gpu() -> bool:
    """Asks NVIDIA's driver, which is there without CUDA and heeds CUDA_VISIBLE_DEVICES."""
    try:
        driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(0)
    except OSError:
        return False
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return not failed and count.value > 0
