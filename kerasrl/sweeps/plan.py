"""From a sweep file to its runs, each of them checked."""

import collections
import functools
import hashlib
import json
import re
from collections.abc import Container
from pathlib import Path
from typing import Any

from kerasrl.agents import AGENTS, config_type
from kerasrl.agents.launch import read_config_file, settle
from kerasrl.console import say
from kerasrl.envs.task import Task
from kerasrl.errors import InputError, did_you_mean
from kerasrl.machine import TENSORFLOW_BYTES
from kerasrl.runs.checkpoints import require_resumable
from kerasrl.runs.config import RunConfig
from kerasrl.runs.folder import RunFolder
from kerasrl.settings.fields import settings_of
from kerasrl.settings.files import presets_of, read_config, with_fitting_edition
from kerasrl.settings.layers import read_layer, to_json, true_name, unmet_needs
from kerasrl.settings.values import write_value
from kerasrl.sweeps.cell import Cell
from kerasrl.sweeps.file import SweepFile

MAX_NAME = 120
_PLAIN = re.compile(r"[A-Za-z0-9.-]+")


class Planner:
    """A setting is left out of the cells in which it has no effect, and twins are run once."""

    def __init__(self, sweep: SweepFile, save_dir: Path) -> None:
        self._sweep, self._save_dir = sweep, save_dir
        self._used: set[str] = {"agent", "config", "save_dir"}
        self._unused: dict[str, str] = {}
        self._read_config = functools.cache(read_config)

    def cells(self) -> list[Cell]:
        cells: dict[str, Cell] = {}
        points = list(self._sweep.points())
        for point in points:
            try:
                cell = self._cell(point)
            except InputError as error:
                shown = {k: v for k, v in point.items() if k != "save_azure_container"}
                where = ", ".join(f"{key} = {value!r}" for key, value in shown.items())
                raise InputError(
                    f"In {self._sweep.path}{where and f', with {where}'}: {error}"
                ) from None
            same = cell.resolved | {"save_dir": None, "remote": None, "agent": cell.agent}
            cells.setdefault(json.dumps(same, sort_keys=True), cell)
        for name in sorted(self._unused.keys() - self._used):
            raise InputError(
                f"In {self._sweep.path}: {name} has no effect on any run: it needs "
                f"{self._unused[name]}."
            )
        name, count = collections.Counter(c.name.lower() for c in cells.values()).most_common(1)[0]
        if count > 1:
            raise InputError(f"In {self._sweep.path}: two runs would share the folder {name}.")
        if len(cells) < len(points):
            say(f"{len(points) - len(cells)} cells repeat another's settings, and are left out.")
        return list(cells.values())

    def _cell(self, point: dict[str, Any]) -> Cell:
        written = self._sweep.top | point
        agent = str(written.pop("agent")).strip().lower()
        if agent not in AGENTS:
            raise InputError(f"agent is one of {', '.join(AGENTS)}.{did_you_mean(agent, AGENTS)}")
        config = written.pop("config", "atari")
        given = read_layer(config_type(agent), written)
        # Most runs are named by the grid's values as they stand. One that has begun needs its own
        # folder to be settled, if it is offline and its source has changed.
        likely = self._save_dir / _name(point)
        given["save_dir"] = str(likely if likely.is_dir() else self._save_dir)
        return with_fitting_edition(
            agent,
            config,
            lambda name, version: self._settled(
                agent, self._config(agent, name), version, given, point
            ),
        )

    def _settled(
        self,
        agent: str,
        source: dict[str, Any],
        version: int,
        given: dict[str, Any],
        point: dict[str, Any],
    ) -> Cell:
        kind, file = config_type(agent), read_config_file(agent, source)
        given = self._with_cores(agent, file.layer_as_written(kind, given), given)
        config, task, _ = settle(kind, None, file, given, settings_version=version)
        if config.save_azure_container:
            raise InputError(
                "save_azure_container holds one run, and a key. Use remote = "
                '"az://CONTAINER/FOLDER", with the key in the environment.'
            )
        unused = {name: what for name, what in unmet_needs(config).items() if name in given}
        self._unused |= unused
        self._used |= given.keys() - unused.keys()

        name = _name(_varied(config, point, unused))
        config.save_dir = str(self._save_dir / name)
        if config.remote:
            given["remote"] = config.remote = f"{config.remote.rstrip('/')}/{name}"
        require_resumable(config, RunFolder(config.save_dir))
        settings = {
            key: write_value(settings_of(kind)[key], value)
            for key, value in given.items()
            if key not in unused and key != "save_dir"
        }
        return Cell(name, agent, source, settings, to_json(config), *self._resources(config, task))

    def _resources(self, config: RunConfig, task: Task) -> tuple[int, float | None, int]:
        """CPUs, GPUs and bytes."""
        wanted, estimate = self._sweep.resources, config.memory(task).size + TENSORFLOW_BYTES
        memory = round(wanted.memory_gb * 1e9) if wanted.memory_gb else estimate
        return wanted.cpus or config.cores(), wanted.gpus, memory

    def _config(self, agent: str, name: Any) -> dict[str, Any]:
        if not isinstance(name, str):
            raise InputError("config must be a preset's name or the path of a file.")
        beside = self._sweep.path.parent / name
        is_beside = name not in presets_of(agent) and beside.is_file()
        return self._read_config(agent, str(beside) if is_beside else name)

    def _with_cores(
        self, agent: str, from_file: dict[str, Any], given: dict[str, Any]
    ) -> dict[str, Any]:
        """A run's default is every core of its machine, which here it has to share."""
        name = config_type(agent).cores_setting
        return {name: from_file.get(name) or self._sweep.resources.cpus or 1} | given


def _varied(config: RunConfig, point: dict[str, Any], unused: Container[str]) -> dict[str, Any]:
    """The grid's settings as resolved, which tell this cell from the others."""
    values = to_json(config) | {"agent": config.agent, "config": point.get("config")}
    if _letters(point.get("env", config.env)) != _letters(config.env):
        values["env"] = point["env"]  # such as ALE/Pong-v5, which says more than Pong
    names = [true_name(type(config), key) or key for key in point]
    return {name: values[name] for name in names if name not in unused}


def _letters(name: Any) -> str:
    return "".join(filter(str.isalnum, str(name).lower()))


def _name(point: dict[str, Any]) -> str:
    """Safe in a path, a URL and a shell. A hash keeps apart what had to be simplified."""
    words = {
        key: x if isinstance(x, str) else json.dumps(x, default=str) for key, x in point.items()
    }
    name = "_".join(f"{key}-{'-'.join(_PLAIN.findall(x))}" for key, x in words.items()) or "run"
    if len(name) <= MAX_NAME and all(map(_PLAIN.fullmatch, words.values())):
        return name
    return f"{name[:MAX_NAME]}_{hashlib.sha256(json.dumps(words).encode()).hexdigest()[:8]}"
