"""The check that training has not diverged."""

import math

from kerasrl.errors import DivergedError


def require_finite(metrics: dict[str, float], step: int) -> None:
    """Ends the run before its next checkpoint, so that a diverged network is never saved."""
    for name, value in metrics.items():
        if not math.isfinite(value):
            raise DivergedError(
                f"Training diverged at step {step:,}: the {name.replace('_', ' ')} is {value}, and "
                "a non-finite loss cannot be learned from. Lower --lr, or scale the rewards and "
                "observations. Nothing was saved since the last checkpoint."
            )
