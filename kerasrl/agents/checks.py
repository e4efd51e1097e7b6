"""Guards that every agent uses."""

import math

from kerasrl.errors import InputError, TrainingError
from kerasrl.machine import available_memory

TENSORFLOW_BYTES = 1_000_000_000


def require_memory(needed: int, what: str, fix: str) -> None:
    available = max(0, available_memory() - TENSORFLOW_BYTES)
    if needed > available:
        raise InputError(
            f"{what} needs {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is "
            f"available beside TensorFlow. {fix}"
        )


def require_finite(metrics: dict[str, float], step: int) -> None:
    """Raised before the next checkpoint, so a diverged network is never saved."""
    for name, value in metrics.items():
        if not math.isfinite(value):
            raise TrainingError(
                f"Training diverged at step {step:,}: the {name.replace('_', ' ')} is {value}, and "
                "a non-finite loss cannot be learned from. Lower --lr, or scale the rewards and "
                "observations. Nothing was saved since the last checkpoint."
            )
