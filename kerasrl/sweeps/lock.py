"""Keeps two sweeps from taking on the same run. Sweeps of different runs may share a folder."""

import contextlib
import uuid
from collections.abc import Collection
from pathlib import Path

import filelock

from kerasrl.errors import InputError
from kerasrl.runs.folder import is_locked

_PREFIX = ".sweep-claim-"


class SweepLock:
    """Each sweep lists its runs in a file, and holds a lock beside it for as long as it lives.

    A lock for each run would need more open files than a large grid may have.
    """

    def __init__(self, save_dir: Path) -> None:
        self._save_dir = save_dir
        self._claim = save_dir / f"{_PREFIX}{uuid.uuid4().hex}.txt"
        self._lock = filelock.FileLock(self._claim.with_suffix(".lock"))

    def acquire(self, names: Collection[str]) -> None:
        # Of two sweeps that start together, at least one sees the other's claim.
        self._save_dir.mkdir(parents=True, exist_ok=True)
        self._lock.acquire()
        self._claim.write_text("\n".join(names))
        self.require_unclaimed(names)

    def require_unclaimed(self, names: Collection[str]) -> None:
        for claim in set(self._save_dir.glob(f"{_PREFIX}*.txt")) - {self._claim}:
            with contextlib.suppress(FileNotFoundError):  # its sweep has just ended
                if not is_locked(claim.with_suffix(".lock")):
                    _remove(claim)  # its sweep was killed
                elif shared := set(claim.read_text().split("\n")).intersection(names):
                    raise in_use(self._save_dir / min(shared))

    def release(self) -> None:
        if self._lock.is_locked:
            self._lock.release()
            _remove(self._claim)


def in_use(folder: Path) -> InputError:
    return InputError(
        f"Another sweep or trainer is at work on {folder}. Stop it, or wait for it to end."
    )


def _remove(claim: Path) -> None:
    claim.unlink(missing_ok=True)
    claim.with_suffix(".lock").unlink(missing_ok=True)
