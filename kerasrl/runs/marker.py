"""sweep.json: what a sweep knows of one of its runs, from before that run has begun."""

import json
from pathlib import Path
from typing import Any

from kerasrl import atomic
from kerasrl.redaction import redacted

MARKER = "sweep.json"
FORMAT_VERSION = 1


def write_marker(folder: Path, status: str, message: str, settings: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    about = {"format_version": FORMAT_VERSION, "status": status, "message": redacted(message)}
    atomic.write_bytes(folder / MARKER, json.dumps(about | {"settings": settings}).encode())


def read_marker(folder: Path) -> dict[str, Any]:
    """Returns the marker's contents, or nothing if it cannot be read."""
    try:
        marker = json.loads((folder / MARKER).read_bytes())
        is_whole = type(marker["settings"]["num_steps"]) is int and {"status", "message"} <= {
            *marker
        }
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    return dict(marker) if is_whole else {}
