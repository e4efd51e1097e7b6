"""Guards that every agent uses."""

import math

from kerasrl.errors import TrainingError


def require_finite(metrics: dict[str, float], step: int) -> None:
    """Raised before the next checkpoint, so a diverged network is never saved."""
    for name, value in metrics.items():
        if not math.isfinite(value):
            raise TrainingError(
                f"Training diverged at step {step:,}: the {name.replace('_', ' ')} is {value}, and "
                "a non-finite loss cannot be learned from. Lower --lr, or scale the rewards and "
                "observations. Nothing was saved since the last checkpoint."
            )
