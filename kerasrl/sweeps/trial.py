"""One run of a sweep, and how it ended."""

import dataclasses
from typing import Any, Literal, NamedTuple


@dataclasses.dataclass(frozen=True)
class Trial:
    """All that another machine needs to train it. Every field is plain JSON."""

    name: str  # of its folder
    agent: str  # a name, or module:name
    config: str | dict[str, Any] | None  # a preset's name, or the contents of a config file
    settings: dict[str, Any]  # which beat those
    resolved: dict[str, Any]  # as args.json will have them
    cpus: int
    gpus: float | None  # None if the file does not say
    memory: int

    @property
    def num_steps(self) -> int:
        return int(self.resolved["num_steps"])


class Report(NamedTuple):
    """How far a trial has come, and the mean of each evaluation since its process began."""

    step: int = 0
    evaluations: tuple[tuple[int, float], ...] = ()  # each with its step


class Outcome(NamedTuple):
    status: Literal["finished", "failed", "stopped"]
    message: str = ""
    was_killed: bool = False  # from outside, so that another try may work
