"""How much memory training a network takes, worked out before it is built."""

import math
from collections.abc import Sequence

import numpy as np

from kerasrl.envs.backend import Spaces
from kerasrl.machine import Memory
from kerasrl.networks.config import TORSOS, NetworkConfig, image_layout

FLOAT_BYTES = 4
# The weights, their gradient, two moments of the optimizer, and a target or a checkpoint's copy.
WEIGHT_COPIES = 5
# The activations, their gradient, and those of a pass without one.
ACTIVATION_COPIES = 3


def training_memory(
    config: NetworkConfig, spaces: Spaces, top: Sequence[int], batch_size: int, smaller_batch: str
) -> Memory:
    """Returns an estimate that errs on the low side. A user's torso counts for nothing.

    Args:
        config: The torso and the hidden layers.
        spaces: The observations.
        top: The widths of the dense layers after the hidden ones.
        batch_size: The observations in an update.
        smaller_batch: A sentence that says how to get fewer.
    """
    inputs = math.prod(spaces.shape) * (len(spaces.states) or 1)
    weights, activations, width = 0, inputs, 1 if config.own_network else inputs
    if not config.own_network and config.torso != "mlp":
        sides, torso = np.array(image_layout(spaces).sides), TORSOS[config.torso]
        for filters, size, stride in torso.convolutions:
            sides = (sides - size) // stride + 1
            width = filters * int(sides.prod())
            activations += width
        for channels in torso.residual_stages:
            activations += channels * int(sides.prod())
            sides = -(-sides // 2)
            width = channels * int(sides.prod())
            activations += 5 * width  # the pooling and four convolutions
    for size in (*(config.hidden or ()), *top):
        weights, activations, width = weights + width * size, activations + size, size
    return Memory.total(
        Memory(
            weights * WEIGHT_COPIES * FLOAT_BYTES,
            f"a network of {weights:,} weights",
            "Lower --hidden.",
        ),
        Memory(
            batch_size * activations * ACTIVATION_COPIES * FLOAT_BYTES,
            f"updates on {batch_size:,} observations at once",
            smaller_batch,
        ),
    )
