"""Keras's global settings, which must not change what kerasrl builds."""

import contextlib
from collections.abc import Iterator

import keras
from keras import config


@contextlib.contextmanager
def default_keras_settings() -> Iterator[None]:
    """Sets them to Keras's defaults for a block or a function, and then puts the user's back."""
    settings = [
        (config.set_dtype_policy, config.dtype_policy(), keras.DTypePolicy("float32")),
        (config.set_floatx, config.floatx(), "float32"),
        (config.set_image_data_format, config.image_data_format(), "channels_last"),
        (config.set_epsilon, config.epsilon(), 1e-7),
    ]
    for change, _, default in settings:
        change(default)
    try:
        yield
    finally:
        for change, users, _ in settings:
            change(users)
