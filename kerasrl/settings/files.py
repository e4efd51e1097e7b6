"""Presets and config files."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

from kerasrl.errors import InputError, did_you_mean

MAX_FILE_BYTES = 1_000_000

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the presets inside the package; a checkout has them beside it.
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def presets_of(agent: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted((PRESETS / agent).glob("*.toml"))}


def summary_of(preset: Path) -> str:
    """A preset's first line, which is a comment that says what it is for."""
    return preset.read_text(encoding="utf-8").splitlines()[0].lstrip("# ")


def read_config(agent: str, preset_or_file: str | os.PathLike[str]) -> dict[str, Any]:
    """The contents of one of `agent`'s presets, a TOML file or a run's `args.json`."""
    presets, name = presets_of(agent), os.fspath(preset_or_file)
    path = presets.get(name, Path(name).expanduser())
    if not os.path.exists(path):
        raise InputError(
            f"--config: {name!r} is neither a file nor a preset of {agent} "
            f"({', '.join(presets)}).{did_you_mean(name, presets)}"
        )
    return read_table(path)


def read_table(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES:,} bytes, too large for a config file.")
    try:
        # The JSON module's detection covers byte-order marks and UTF-16, as Windows writes them.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    if not text.strip():
        raise InputError(f"{path} is empty. Write settings in it, or name a preset.")
    is_json = text.lstrip().startswith("{")
    try:
        return json.loads(text) if is_json else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid {'JSON' if is_json else 'TOML'}: {error}.") from None
