"""tune.json: all that a search knows, so that it can go on after a kill."""

import dataclasses
import json
from pathlib import Path
from typing import Any, Literal

from kerasrl import atomic
from kerasrl.errors import InputError
from kerasrl.redaction import without_secrets

FILE, FORMAT_VERSION = "tune.json", 1
CONFIG_FILE = "config file"


@dataclasses.dataclass
class Candidate:
    """One trial of the search."""

    number: int
    parameters: dict[str, float]  # as Optuna has them: of a list, the index
    state: Literal["running", "pruned", "finished", "failed"] = "running"
    evaluations: list[tuple[int, float]] = dataclasses.field(default_factory=list)
    score: float | None = None

    @property
    def name(self) -> str:
        return f"trial-{self.number:04d}"


def read_candidates(save_dir: Path, question: dict[str, Any]) -> list[Candidate]:
    """Returns the trials so far. `question` describes the search, which must not have changed."""
    path = save_dir / FILE
    if not path.exists():
        return []
    try:
        record = json.loads(path.read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} is from a newer kerasrl. Upgrade kerasrl.")
        stored, candidates = record["question"], [Candidate(**x) for x in record["candidates"]]
    except InputError:
        raise
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is not a search of kerasrl's. Choose another --save-dir."
        ) from None
    question = json.loads(json.dumps(question))
    # Release 0.2.0 did not record that, and hid fewer secrets.
    stored = {CONFIG_FILE: question[CONFIG_FILE]} | stored
    if stored.get("env_kwargs"):
        stored["env_kwargs"] = without_secrets(stored["env_kwargs"])
    if changed := [name for name in stored | question if stored.get(name) != question.get(name)]:
        raise InputError(
            f"The search in {save_dir} began with another {changed[0]}, so its trials cannot be "
            "compared with new ones. Change that back, or choose another --save-dir."
        )
    return candidates


def write_candidates(save_dir: Path, question: dict[str, Any], candidates: list[Candidate]) -> None:
    record = {"question": question, "candidates": list(map(dataclasses.asdict, candidates))}
    text = json.dumps({"format_version": FORMAT_VERSION} | record, indent=1)
    atomic.write_bytes(save_dir / FILE, text.encode())
