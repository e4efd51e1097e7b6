"""Finds the model that a user means: in a run's folder, on remote storage, or in this package."""

import dataclasses
import os
import shutil
import tempfile
import weakref
from pathlib import Path

from kerasrl.config.addresses import address_of
from kerasrl.errors import InputError
from kerasrl.storage import Storage

MODELS = ("final", "best")
PRETRAINED = Path(__file__).parents[1] / "pretrained"


class ModelFile:
    """A `.keras` file on this machine. One that was downloaded lasts as long as this object.

    Attributes:
        path: The file.
    """

    def __init__(
        self, source: str | os.PathLike[str], model: str | None = None, endpoint: str | None = None
    ) -> None:
        if model not in (None, *MODELS):
            raise InputError(f"model must be final or best, not {model!r}.")
        source, self._address = os.fspath(source), ""
        if "://" in source:
            self.path = self._download(source, model, endpoint)
        elif endpoint:
            raise InputError("--remote-endpoint is for an address such as s3://bucket/folder.")
        else:
            self.path = _find(Path(source).expanduser(), model)

    def __str__(self) -> str:
        return self._address or str(self.path)

    def _download(self, url: str, model: str | None, endpoint: str | None) -> Path:
        address, names = address_of(url, endpoint, "A remote run's address"), _names(model)
        if address.path.endswith(".keras") and "/" in address.path:
            _require_no_choice(str(address), model)
            folder, name = address.path.rsplit("/", 1)
            address, names = dataclasses.replace(address, path=folder), [name]
        scratch = Path(tempfile.mkdtemp(prefix="kerasrl-"))
        weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        storage = Storage(address)
        for name in names:
            if (data := storage.read(name)) is not None:
                (scratch / name).write_bytes(data)
                self._address = f"{address}/{name}"
                return scratch / name
        raise InputError(f"{address} has no {' or '.join(names)}. Give the run's --remote address.")


def _names(model: str | None) -> list[str]:
    return [f"{name}.keras" for name in ([model] if model else MODELS)]


def _require_no_choice(file: object, model: str | None) -> None:
    if model:
        raise InputError(f"{file} is one model already. To choose, give the run's folder.")


def _find(path: Path, model: str | None) -> Path:
    pretrained = {file.stem: file for file in PRETRAINED.glob("*.keras")}
    if not path.exists():
        path = pretrained.get(str(path).lower(), path)
    if path.is_file():
        _require_no_choice(path, model)
        return path
    names = _names(model)
    for name in names:
        if (path / name).is_file():
            return path / name
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a run's folder or a .keras file.")
    if not (path / "args.json").is_file() and not any(path.glob("*.keras")):
        raise InputError(f"{path} is not a run's folder: it has no {' or '.join(names)}.")
    raise InputError(
        f"{path} has no {' or '.join(names)}. best.keras is written at each record evaluation, "
        "and final.keras when training ends or is stopped."
    )
