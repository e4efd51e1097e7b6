"""Deep reinforcement learning for Atari and other Gymnasium tasks, on TensorFlow and Keras 3.

The public API is what `__all__` names. Each part is imported when it is first used, so importing
this package loads neither TensorFlow nor the emulator.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kerasrl.agents import a2c, a3c, dqn, ppo
    from kerasrl.errors import InputError, TrainingError
    from kerasrl.policy.files import load
    from kerasrl.policy.policy import Policy
    from kerasrl.runs.progress import Progress
    from kerasrl.schedules import (
        ConstantSchedule,
        ExponentialSchedule,
        LinearSchedule,
        PiecewiseSchedule,
    )

__version__ = "0.1.0"

__all__ = [
    "ConstantSchedule",
    "ExponentialSchedule",
    "InputError",
    "LinearSchedule",
    "PiecewiseSchedule",
    "Policy",
    "Progress",
    "TrainingError",
    "a2c",
    "a3c",
    "dqn",
    "load",
    "ppo",
]

_HOMES = {
    "InputError": "errors",
    "TrainingError": "errors",
    "Policy": "policy.policy",
    "Progress": "runs.progress",
    "load": "policy.files",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "Policy":
        importlib.import_module(f"{__name__}.compute.startup").start_tensorflow()
    if home := "schedules" if name.endswith("Schedule") else _HOMES.get(name):
        return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    return importlib.import_module(f"{__name__}.agents.{name}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
