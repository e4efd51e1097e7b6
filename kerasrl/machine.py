"""The cores and memory that this process may really use, container limits included."""

import math
import os
from pathlib import Path
from typing import NamedTuple

import psutil

from kerasrl.errors import InputError

CGROUP = Path("/sys/fs/cgroup")
TENSORFLOW_BYTES = 1_000_000_000


class Memory(NamedTuple):
    """What a run needs beside TensorFlow, with the words for when it does not fit."""

    size: int
    what: str
    fix: str

    def require(self) -> None:
        available = max(0, available_memory() - TENSORFLOW_BYTES)
        if self.size > available:
            raise InputError(
                f"{self.what} needs {self.size / 1e9:,.1f} GB of memory, and "
                f"{available / 1e9:,.1f} GB is available beside TensorFlow. {self.fix}"
            )


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us") + _numbers(
        "cpu/cpu.cfs_period_us"
    )
    if len(quota) == 2:
        return min(cores or 1, math.ceil(quota[0] / quota[1]))
    return cores or 1


def available_memory() -> int:
    """Bytes that can still be allocated without swapping or being killed."""
    own = psutil.Process().memory_info().rss
    limits = _numbers("memory.max") + _numbers("memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().available, *(limit - own for limit in limits)])


def _numbers(name: str) -> list[int]:
    """The numbers in a cgroup file; none if it is missing or says "no limit"."""
    try:
        words = (CGROUP / name).read_text().split()
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []
