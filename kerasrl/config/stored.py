"""The settings that a run stores, and what a resumed run takes from them."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from kerasrl.config.layers import Layer, read_layer, subset
from kerasrl.config.setting import flag
from kerasrl.config.settings import Settings, settings_of
from kerasrl.config.values import is_users_part, read_value, write_value
from kerasrl.core.errors import InputError
from kerasrl.core.machine import available_cores
from kerasrl.core.startup import bfloat16_is_faster, driver_finds_gpu

SETTINGS_VERSION = 3
VERSION_KEY = "settings_version"  # under which the run began
FROM_PYTHON_KEY = "from_python"  # the arguments that were objects, and so are not stored
PACE_KEY = "pace"  # of the schedules, once a run's length has been changed
# The settings that decide a network's weights, or what they mean. A saved policy has these.
NETWORK_SETTINGS = (
    *("network", "torso", "padding", "hidden", "activation", "layer_norm", "input_scaling"),
    *("freeze", "use_lstm", "lstm_size", "shared_torso", "bounded_mean", "num_critics"),
    *("head", "nb_atoms", "vmin", "vmax", "tail_atoms", "dueling", "shared_streams"),
    *("normalize_observations", "keep_torso_scaling", "normalize_rewards"),
    *("obs_type", "screen_size", "frame_stack", "action_masks", "full_action_space", "frame_skip"),
)
# No one writes all of these by hand, and every args.json has them.
_ALWAYS_STORED = {"num_steps", "save_dir", "load_on_start", "keep_checkpoints", "obs_type"}


def are_stored_settings(written: Mapping[str, Any]) -> bool:
    """Returns whether these are a run's settings, as `args.json` and checkpoints hold them."""
    return written.keys() >= _ALWAYS_STORED


def to_json(settings: Settings) -> dict[str, Any]:
    """Returns every setting as plain JSON, without secrets. One that has no effect is null."""
    unused = settings.unmet_needs()
    written = {
        name: None if name in unused else write_value(setting, getattr(settings, name))
        for name, setting in settings_of(type(settings)).items()
    }
    plain: dict[str, Any] = json.loads(json.dumps(written))
    return plain | {PACE_KEY: settings.pace}


def stored_layer(settings_type: type, stored: Mapping[str, Any], named: Collection[str]) -> Layer:
    """Returns the stored settings that a run resumes with, unless the user has `named` others."""
    declared = settings_of(settings_type)
    layer = read_layer(settings_type, subset(settings_type, stored))
    if "threads" in named or layer.get("threads", 0) > available_cores():
        layer |= {"threads": None, "threads_per_op": None}
    if layer.get("mixed_precision") and not (bfloat16_is_faster() or driver_finds_gpu()):
        layer["mixed_precision"] = False  # this machine would emulate it, many times slower
    return {
        k: value for k, value in layer.items() if value is not None and not declared[k].per_call
    }


def require_parts_named(
    settings_type: type, stored: Mapping[str, Any], named: Collection[str]
) -> None:
    """Refuses to import code that only a run's stored settings name."""
    for name, setting in settings_of(settings_type).items():
        names_code = setting.part or setting.names_code
        if names_code and is_users_part(value := stored.get(name)) and name not in named:
            value = f" {flag(name)} ".join(value) if isinstance(value, list) else value
            if ":" not in str(value):
                raise InputError(f"The run was given {name}= as {value}. Pass that object again.")
            raise InputError(
                f"The run uses the code {value}, which is imported only if you name it too. "
                f"Add {flag(name)} {value}, or from Python pass {name}=."
            )


def differences(settings: Settings, stored: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Returns the stored and the present value of each setting that differs."""
    now, changes = to_json(settings), {}
    for name, setting in settings_of(type(settings)).items():
        # A setting that is newer than the run had, in effect, its default.
        then = stored.get(name, json.loads(json.dumps(write_value(setting, setting.default))))
        if isinstance(then, dict) and setting.redact and now[name]:
            # Both are compared as JSON has them, and without their secrets.
            then, now[name] = (
                json.loads(json.dumps(setting.redact(read_value(setting, x)), default=repr))
                for x in (then, now[name])
            )
        is_comparable = name in stored or None not in (then, now[name])
        if is_comparable and not setting.per_call and then != now[name]:
            changes[name] = (then, now[name])
    return changes


def contradictions(settings: Settings, stored: Mapping[str, Any]) -> list[str]:
    """Describes the differences in settings that a run cannot change."""
    declared = settings_of(type(settings))
    changes = {k: x for k, x in differences(settings, stored).items() if not declared[k].may_change}
    # A setting that only came into or went out of effect is rarely the cause.
    causes = {name: pair for name, pair in changes.items() if None not in pair} or changes
    return [
        f"{flag(name)} ({name}) was {json.dumps(then)} and is now {json.dumps(now)}"
        for name, (then, now) in causes.items()
    ]
