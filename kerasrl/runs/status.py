"""Whether a run has finished. This is written last of all, so a finished run has its models."""

import json
from pathlib import Path
from typing import NamedTuple

from kerasrl import atomic


class Status(NamedTuple):
    is_finished: bool  # it took all its steps, or met its stopping criterion
    step: int


def write_status(path: Path, status: Status) -> None:
    about = {"finished": status.is_finished, "step": status.step}
    atomic.write_bytes(path, json.dumps(about).encode() + b"\n")


def read_status(path: Path) -> Status | None:
    """Returns None for a run of release 0.1.0, which wrote none."""
    try:
        about = json.loads(path.read_bytes())
        return Status(about["finished"] is True, int(about["step"]))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError):
        return Status(False, 0)
