"""A run's copy on remote storage."""

import contextlib
import json
from pathlib import Path, PurePosixPath
from typing import Any

from kerasrl.checkpoints import archive
from kerasrl.config.addresses import Address
from kerasrl.config.versions import are_stored_settings
from kerasrl.errors import InputError
from kerasrl.runs.folder import RunFolder, is_checkpoint_name
from kerasrl.storage import Storage


class Remote(Storage):
    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._checkpoints = f"{address.path}/checkpoints"

    def manifests(self) -> dict[str, bytes]:
        """Returns the manifest of each whole checkpoint there, by the checkpoint's name."""
        found = {}
        with self._connection() as storage:
            for name in self._checkpoint_names(storage):
                with contextlib.suppress(FileNotFoundError):
                    found[name] = storage.cat_file(f"{self._checkpoints}/{name}/{archive.MANIFEST}")
        return found

    def require_no_foreign_files(self, folder: RunFolder) -> None:
        """Refuses a place without a run, if a run would replace anything in it."""
        ours = {path.relative_to(folder.path).parts[0] for path in folder.result_places()}
        with self._connection() as storage:
            in_the_way = sorted(ours.intersection(self._names_in(storage, self._address.path)))
            if folder.args.name in in_the_way:
                settings = storage.cat_file(f"{self._address.path}/{folder.args.name}")
                with contextlib.suppress(ValueError, AttributeError):
                    in_the_way = [] if are_stored_settings(json.loads(settings)) else in_the_way
        if in_the_way:
            raise InputError(
                f"{self}/{in_the_way[0]} was not written by kerasrl, which replaces only its own "
                "files. Move it, or choose another address."
            )

    def download(self, name: str, directory: Path) -> None:
        """Downloads a checkpoint.

        A file that is missing is left out, for the checksums to find.
        """
        directory.mkdir()
        with self._connection() as storage:
            for file in archive.FILES:
                with contextlib.suppress(FileNotFoundError):
                    storage.get_file(f"{self._checkpoints}/{name}/{file}", str(directory / file))

    def upload_checkpoint(self, directory: Path, keep: int) -> None:
        """Uploads a checkpoint.

        The manifest goes last, and is the first to go when a checkpoint is removed.
        """
        name, target = directory.name, f"{self._checkpoints}/{directory.name}"
        kept = sorted(other for other in self.manifests() if other < name)[1 - keep :]
        # Read first: if this step is saved again meanwhile, the copy then shows as out of date.
        manifest = (directory / archive.MANIFEST).read_bytes()
        with self._connection() as storage:
            present = self._checkpoint_names(storage)
            if name in present:
                self._remove(storage, name)
            for file in (archive.TREE, archive.ARRAYS):
                storage.put_file(str(directory / file), f"{target}/{file}")
            storage.pipe_file(f"{target}/{archive.MANIFEST}", manifest)
            for other in present:
                if other < name and other not in kept:
                    self._remove(storage, other)

    def upload_file(self, relative: str, data: bytes) -> None:
        with self._connection() as storage:
            storage.pipe_file(f"{self._address.path}/{relative}", data)

    def upload_first_file(self, relative: str, data: bytes) -> None:
        """Uploads a file, and creates the bucket if need be.

        Only a write shows that the bucket is missing: credentials for a prefix cannot see it.
        """
        target = f"{self._address.path}/{relative}"
        with self._connection() as storage:
            try:
                storage.pipe_file(target, data)
            except Exception as error:
                if not (isinstance(error, FileNotFoundError) or "ContainerNotFound" in str(error)):
                    raise
                storage.mkdir(self._address.path.split("/")[0], **self._place_of_bucket(storage))
                storage.pipe_file(target, data)

    def remove_file(self, relative: str) -> None:
        with self._connection() as storage, contextlib.suppress(FileNotFoundError):
            storage.rm_file(f"{self._address.path}/{relative}")

    def _place_of_bucket(self, storage: Any) -> dict[str, str]:
        """S3 must be told the client's region, and refuses to be told us-east-1."""
        region = storage.s3.meta.region_name if self._address.protocol == "s3" else None
        return {} if region in (None, "us-east-1", "aws-global") else {"region_name": str(region)}

    def _checkpoint_names(self, storage: Any) -> list[str]:
        return list(filter(is_checkpoint_name, self._names_in(storage, self._checkpoints)))

    def _names_in(self, storage: Any, folder: str) -> list[str]:
        storage.invalidate_cache()
        try:
            return [PurePosixPath(path).name for path in storage.ls(folder, detail=False)]
        except FileNotFoundError:
            return []

    def _remove(self, storage: Any, name: str) -> None:
        for file in reversed(archive.FILES):
            with contextlib.suppress(FileNotFoundError):
                storage.rm_file(f"{self._checkpoints}/{name}/{file}")
