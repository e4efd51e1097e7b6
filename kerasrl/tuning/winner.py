"""best.toml: the winner of a search, as a config file."""

from pathlib import Path
from typing import Any

import tomli_w

from kerasrl import atomic
from kerasrl.agents.registry import find_agent
from kerasrl.config.settings import settings_of
from kerasrl.config.versions import NOT_SETTINGS
from kerasrl.sweeps.trial import Trial

FILE = "best.toml"
_HEADER = "# The winner of kerasrl tune"
_OF_ONE_RUN = ("seed", "level_seed", "threads", "threads_per_op", "keep_checkpoints", "log_freq")


def require_free_for_winner(save_dir: Path) -> None:
    def is_own(path: Path) -> bool:
        return path.read_bytes().startswith(_HEADER.encode())

    atomic.require_replaceable(save_dir / FILE, is_own, "choose another --save-dir")


def write_winner(save_dir: Path, trial: Trial, summary: str) -> Path:
    """Writes every setting, since a file that left some out would not get a preset's values."""
    declared = settings_of(find_agent(trial.agent).settings_type)
    settings = {
        name: value
        for name, value in trial.resolved.items()
        if name not in (*NOT_SETTINGS, *_OF_ONE_RUN)
        and not (name in declared and declared[name].per_call)
    }
    text = tomli_w.dumps(_without_none({"agent": trial.resolved["agent"]} | settings))
    atomic.write_bytes(save_dir / FILE, f"{_HEADER}: {summary}.\n{text}".encode())
    return save_dir / FILE


def _without_none(table: dict[str, Any]) -> dict[str, Any]:
    """TOML has no null."""
    return {
        key: _without_none(value) if isinstance(value, dict) else value
        for key, value in table.items()
        if value is not None
    }
