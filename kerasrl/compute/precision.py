"""Mixed precision: some layers compute in bfloat16, while all weights stay float32."""

import contextlib
from collections.abc import Iterator, Sequence

import keras


@contextlib.contextmanager
def in_bfloat16(layers: Sequence[keras.Layer]) -> Iterator[None]:
    """Makes layers compute in bfloat16.

    Only for graphs traced inside, so that a saved model is plain float32 and runs anywhere.
    bfloat16 has the range of float32, so the loss needs no scaling.
    """
    policies = [layer.dtype_policy for layer in layers]
    for layer in layers:
        layer.dtype_policy = "mixed_bfloat16"
    try:
        yield
    finally:
        for layer, policy in zip(layers, policies, strict=True):
            layer.dtype_policy = policy
