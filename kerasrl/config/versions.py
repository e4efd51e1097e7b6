"""Versions of what settings mean. A run keeps the version that it began under.

Under version 1, which release 0.1.0 wrote:

- `max_episode_steps` never lengthens a Gymnasium environment's episodes.
- `input_scaling` leaves Discrete observations as they are.
- `frame_stack` always stacks again what the environment has stacked.
- A3C's constant `lr` falls to 0 like a plain number.
- `[when]` tables match values as they were written, not as they were resolved.
- FIRE is pressed before a game's first observation, and on pixels before the no-ops.
- Sticky actions on single consoles are drawn frame by frame, which rules out `env_workers`.
"""

from collections.abc import Mapping
from typing import Any

from kerasrl.errors import InputError

SETTINGS_VERSION = 3
VERSION_KEY = "settings_version"
FROM_PYTHON_KEY = "from_python"  # the arguments that were objects, and so are not stored
PACE_KEY = "pace"  # of the schedules, once a run's length has been changed
DEFAULT_EPISODE_STEPS = 27_000

NOT_SETTINGS = (VERSION_KEY, FROM_PYTHON_KEY, PACE_KEY, "agent")
# What a run or a model had that was stored without these, where that is not today's default.
BEFORE_THEY_EXISTED = {
    "activation": "relu",
    "keep_torso_scaling": False,
    "normalize_observations": False,
    "normalize_rewards": False,
    "padding": "valid",
    "shared_torso": True,
    "tail_atoms": 0,
}
# No one writes all of these by hand, and every args.json has them.
_ALWAYS_STORED = {"num_steps", "save_dir", "load_on_start", "keep_checkpoints", "obs_type"}


def are_stored_settings(written: Mapping[str, Any]) -> bool:
    """Returns whether these are a run's settings, as `args.json` and checkpoints hold them."""
    return written.keys() >= _ALWAYS_STORED


def version_of(stored: Mapping[str, Any]) -> int:
    version = stored.get(VERSION_KEY, 1)
    if version not in range(1, SETTINGS_VERSION + 1):
        raise InputError(f"{VERSION_KEY} {version!r} is from a newer kerasrl. Upgrade kerasrl.")
    return int(version)


def upgraded(written: Mapping[str, Any]) -> dict[str, Any]:
    """Returns settings that mean the same today. Only a run's stored settings can differ."""
    settings = {key: value for key, value in written.items() if key not in NOT_SETTINGS}
    is_version_1 = version_of(written) == 1 and are_stored_settings(written)
    if is_version_1 and settings.get("max_episode_steps") == DEFAULT_EPISODE_STEPS:
        settings["max_episode_steps"] = None  # it was stored whether or not anyone had asked for it
    return settings
