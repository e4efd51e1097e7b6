"""`policy.json`, and recognising the files that hold it. No TensorFlow."""

import json
import keyword
import zipfile
from pathlib import Path
from typing import Any

from kerasrl import atomic
from kerasrl.errors import InputError
from kerasrl.redaction import without_secrets
from kerasrl.specs import MASK, OBSERVATION, EnvSpec

FORMAT_VERSION = 2
INFO_FILE = "policy.json"
STAMP = "written_as"  # in the models that a run keeps: the run's id and the file's name
EXPORT_FILES = (
    INFO_FILE,
    "saved_model.pb",
    "fingerprint.pb",
    "variables/variables.index",
    "variables/variables.data-00000-of-00001",
)
_INFO_KEYS = {"format_version", "agent", "observation_shape", "observation_dtype", "state_size"}


def read_info(file: Path, label: object = None) -> dict[str, Any]:
    """Returns a model's `policy.json`. `label` stands for the file in messages."""
    label = label or file
    try:
        with zipfile.ZipFile(file) as archive:
            if archive.testzip():
                raise zipfile.BadZipFile
            info: dict[str, Any] = json.loads(archive.read(INFO_FILE))
        is_newer = info["format_version"] > FORMAT_VERSION
        if not is_newer and not info.keys() >= _INFO_KEYS:
            raise KeyError
    except PermissionError:
        raise InputError(f"{label} may not be read by you.") from None
    except Exception:  # noqa: BLE001 - zipfile and its decompressors each have errors of their own
        raise InputError(f"{label} is damaged, or is not a policy that kerasrl saved.") from None
    if is_newer:
        raise InputError(f"{label} is in a newer format than this kerasrl reads. Upgrade kerasrl.")
    if info.get("env_kwargs"):  # release 0.2.0 hid less
        info["env_kwargs"] = without_secrets(info["env_kwargs"])
    return info


def for_export(info: dict[str, Any]) -> dict[str, Any]:
    """Returns the `policy.json` of an export, which tells nobody the environment's arguments.

    It takes masks as the environment gives them, and its inputs are arguments in Python.
    """
    inputs, own = {}, inputs_of(info)
    for key, about in own.items():
        name = key
        while (keyword.iskeyword(key) or key == "self") and name in own:
            name += "_"
        dtype = info.get("mask_dtype") if key == MASK else None
        inputs[name] = about | {"dtype": dtype or about["dtype"]}
    return {name: x for name, x in info.items() if name != "env_kwargs"} | {"inputs": inputs}


def can_sample(info: dict[str, Any]) -> bool:
    """Returns whether the policy is stochastic. Release 0.1.0 did not list a policy's outputs."""
    return (
        bool({"logits", "log_std"} & {*info["outputs"]})
        if "outputs" in info
        else info["agent"] != "dqn"
    )


def inputs_of(info: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Returns the `shape`, `dtype` and `path` of each input but the recurrent state, by name."""
    plain = {"shape": info["observation_shape"], "dtype": info["observation_dtype"], "path": []}
    return dict(info.get("inputs") or {OBSERVATION: plain})


def describe_inputs(spec: EnvSpec) -> dict[str, dict[str, Any]]:
    """Returns the same for an environment."""
    return {
        name: {
            "shape": list(x.frame_shape if name == MASK else x.shape),
            "dtype": x.dtype,
            "path": list(x.path),
            "values": [
                [values.start, values.stop] for values in x.categories or [x.states] if values
            ],
        }
        for name, x in spec.fields or spec.inputs.items()
    }


def is_policy_file(path: Path) -> bool:
    """Returns whether kerasrl wrote this `.keras` file."""
    return bool(read_info(path))


def is_export(directory: Path) -> bool:
    """Returns whether kerasrl wrote this SavedModel."""
    try:
        return set(json.loads((directory / INFO_FILE).read_bytes())) >= _INFO_KEYS
    except (ValueError, TypeError):
        return False


def require_free_for_export(directory: Path) -> None:
    """Refuses a folder that is neither new nor an earlier export."""
    atomic.recover(directory.resolve())
    others = atomic.other_files(directory, EXPORT_FILES)
    is_hidden = [any(part.startswith(".") for part in name.split("/")) for name in others]
    if directory.is_file() or not all(is_hidden):
        raise InputError(f"{directory} holds something other than a SavedModel. Choose a new name.")
    atomic.require_replaceable(directory, is_export, "choose a new name")
