"""Lets an older Keras than the one that saved a model load it, and get the same outputs."""

import contextlib
import json
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
from packaging.version import Version

_CONFIG = "config.json"


@contextlib.contextmanager
def for_installed_keras(file: Path) -> Iterator[Path]:
    """Yields the file, or an adapted copy if it is from a newer Keras."""
    with zipfile.ZipFile(file) as source, tempfile.TemporaryDirectory() as scratch:
        saved_by = json.loads(source.read("metadata.json"))["keras_version"]
        if Version(saved_by) > Version(keras.__version__):
            config = json.dumps(json.loads(source.read(_CONFIG), object_hook=_adapted))
            with zipfile.ZipFile(file := Path(scratch, "model.keras"), "w") as copy:
                for name in source.namelist():
                    copy.writestr(name, config if name == _CONFIG else source.read(name))
        yield file


def _adapted(entry: dict[str, Any]) -> dict[str, Any]:
    module = str(entry.get("module"))
    if module == "keras.initializers":  # newer ones have more arguments, which are None by default
        entry["config"] = {key: x for key, x in entry["config"].items() if x is not None}
    if (module, entry.get("class_name")) == ("keras.src.ops.numpy", "Add"):
        # Keras 3.13 takes a second term of [B, 1, 1] for a bias, if B equals another axis.
        for node in entry.get("inbound_nodes", ()):
            second = node["args"][-1]
            if isinstance(second, dict) and second["config"].get("shape") == [None, 1, 1]:
                node["args"].reverse()
    return entry
