"""The sweep file: settings at the top, a [grid] of them, and each run's [resources]."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kerasrl.envs.suites import games_of
from kerasrl.errors import InputError
from kerasrl.settings.fields import group
from kerasrl.settings.files import read_table
from kerasrl.settings.layers import read_layer, spelled

MAX_CELLS = 50_000

resource = group("Resources")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Resources:
    cpus: int | None = resource(None, "Default: the run's threads.", minimum=1, maximum=1024)
    gpus: float | None = resource(None, "A fraction shares a GPU.", minimum=0, maximum=1)
    memory_gb: float | None = resource(None, "Default: estimated from the settings.", above=0)


@dataclasses.dataclass(frozen=True)
class SweepFile:
    path: Path
    top: dict[str, Any]
    grid: dict[str, list[Any]]
    resources: Resources

    def points(self) -> Iterator[dict[str, Any]]:
        """The grid's cells. The last key changes fastest."""
        for values in itertools.product(*self.grid.values()):
            yield dict(zip(self.grid, values, strict=True))


def read_sweep(path: Path) -> SweepFile:
    table = read_table(path)
    try:
        top = _section(table, "the file")
        grid = _section(top.pop("grid", {}), "[grid]")
        resources = read_layer(Resources, _section(top.pop("resources", {}), "[resources]"))
        if twice := sorted(top.keys() & grid.keys()):
            raise InputError(f"{twice[0]} stands both at the top and in [grid]. Keep one.")
        if games_of(top.get("env")):
            grid = {"env": top.pop("env"), **grid}
        if "agent" not in top | grid:
            raise InputError('Name the agent, as in agent = "dqn".')
        if "save_dir" in grid:
            raise InputError("save_dir cannot be in [grid]: each run's folder is named for it.")
        grid = {name: _values(name, written) for name, written in grid.items()}
        if (cells := math.prod(map(len, grid.values()))) > MAX_CELLS:
            raise InputError(f"The grid has {cells:,} cells, over the limit of {MAX_CELLS:,}.")
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None
    return SweepFile(path, top, grid, Resources(**resources))


def _section(written: Any, where: str) -> dict[str, Any]:
    if not isinstance(written, dict):
        raise InputError(f"{where} must be a table of settings.")
    section: dict[str, Any] = {}
    for key, value in written.items():
        if spelled(key) in section:
            raise InputError(f"{spelled(key)} is given twice, under two spellings. Keep one.")
        section[spelled(key)] = value
    return section


def _values(name: str, written: Any) -> list[Any]:
    values = written if isinstance(written, list) else [written]
    if not values:
        raise InputError(f"{name} in [grid] is an empty list, which leaves nothing to run.")
    if name == "env":
        return [game for value in values for game in games_of(value) or [value]]
    return values
