"""A run's copy on Azure, S3 or Google Cloud Storage, through fsspec."""

import contextlib
import os
import re
import urllib.parse
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from kerasrl.errors import TrainingError
from kerasrl.runs import archive
from kerasrl.runs.addresses import Address
from kerasrl.runs.folder import is_checkpoint_name

_FILES = (archive.ARRAYS, archive.TREE, archive.MANIFEST)
_SECRET_VARIABLE = re.compile(r"(AZURE|AWS|GOOGLE)_.*(KEY|SECRET|TOKEN|CONNECTION_STRING).*")
_REFUSED = re.compile(
    r"AuthenticationFailed|Authorization\w*(Failure|Mismatch)|AccessDenied|InvalidAccessKeyId"
    r"|SignatureDoesNotMatch|NoCredentialsError|PermissionError|Must provide either"
)


class RemoteError(TrainingError):
    """The storage could not be reached, or refused. The message holds no secret."""

    is_refusal = False


class Remote:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._checkpoints = f"{address.path}/checkpoints"
        self._filesystem: Any = None

    def __str__(self) -> str:
        return str(self._address)

    def manifests(self) -> dict[str, bytes]:
        """The manifest of each whole checkpoint there, by the checkpoint's name."""
        found = {}
        with self._connection() as storage:
            for name in self._checkpoint_names(storage):
                with contextlib.suppress(FileNotFoundError):
                    found[name] = storage.cat_file(f"{self._checkpoints}/{name}/{archive.MANIFEST}")
        return found

    def download(self, name: str, directory: Path) -> None:
        """A file that is missing is left out, for the checksums to find."""
        directory.mkdir()
        with self._connection() as storage:
            for file in _FILES:
                with contextlib.suppress(FileNotFoundError):
                    storage.get_file(f"{self._checkpoints}/{name}/{file}", str(directory / file))

    def upload_checkpoint(self, directory: Path, keep: int) -> None:
        """The manifest goes last, and is the first to go when a checkpoint is removed."""
        name = directory.name
        kept = sorted(other for other in self.manifests() if other < name)[1 - keep :]
        with self._connection() as storage:
            if not storage.exists(bucket := self._address.path.split("/")[0]):
                storage.mkdir(bucket)
            present = self._checkpoint_names(storage)
            if name in present:
                self._remove(storage, name)
            for file in _FILES:
                storage.put_file(str(directory / file), f"{self._checkpoints}/{name}/{file}")
            for other in present:
                if other < name and other not in kept:
                    self._remove(storage, other)

    def upload_file(self, relative: str, data: bytes) -> None:
        with self._connection() as storage:
            storage.pipe_file(f"{self._address.path}/{relative}", data)

    def _checkpoint_names(self, storage: Any) -> list[str]:
        storage.invalidate_cache()
        try:
            paths = storage.ls(self._checkpoints, detail=False)
        except FileNotFoundError:
            return []
        return list(filter(is_checkpoint_name, (PurePosixPath(path).name for path in paths)))

    def _remove(self, storage: Any, name: str) -> None:
        for file in reversed(_FILES):
            with contextlib.suppress(FileNotFoundError):
                storage.rm_file(f"{self._checkpoints}/{name}/{file}")

    @contextlib.contextmanager
    def _connection(self) -> Iterator[Any]:
        try:
            self._filesystem = self._filesystem or _connect(self._address)
            yield self._filesystem
        except Exception as error:  # noqa: BLE001 - each client has errors of its own
            whole = f"{type(error).__name__}: {error}"
            reason = self._without_secrets(whole).splitlines()[0][:300].rstrip(".")
            failure = RemoteError(f"Remote storage {self} failed ({reason}).")
            failure.is_refusal = _REFUSED.search(whole) is not None
            raise failure from None

    def _without_secrets(self, text: str) -> str:
        values = [value for name, value in os.environ.items() if _SECRET_VARIABLE.fullmatch(name)]
        parts = [part.partition("=")[2] for value in values for part in re.split("[;&]", value)]
        for secret in [self._address.key or "", *values, *(p for p in parts if len(p) > 20)]:
            for spelling in (secret, urllib.parse.quote(secret, safe="")) if secret else ():
                text = text.replace(spelling, "***")
        return text


def _connect(address: Address) -> Any:
    import fsspec  # an extra

    options: dict[str, Any] = {"skip_instance_cache": True, "use_listings_cache": False}
    if address.protocol == "az":
        return _impatient(fsspec.filesystem("az", **options, **_azure_options(address)))
    if address.protocol == "s3":
        options["config_kwargs"] = {"retries": {"max_attempts": 1}}
    if address.endpoint:
        options["endpoint_url"] = address.endpoint
    return fsspec.filesystem(address.protocol, **options)


def _azure_options(address: Address) -> dict[str, Any]:
    """What the address says, over what the usual environment variables say."""
    pairs = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";")
    parts = dict(pair.split("=", 1) for pair in pairs if "=" in pair)
    account = address.account or parts.get("AccountName") or _variable("ACCOUNT_NAME", "ACCOUNT")
    if parts.get("AccountName", account) != account:
        parts = {}
    said = {
        "AccountName": account,
        "AccountKey": address.key or parts.get("AccountKey") or _variable("ACCOUNT_KEY", "KEY"),
        "BlobEndpoint": address.endpoint,
    }
    parts |= {name: value for name, value in said.items() if value}
    if "AccountKey" in parts or "SharedAccessSignature" in parts:
        parts = {"DefaultEndpointsProtocol": "https", "EndpointSuffix": "core.windows.net"} | parts
        return {"connection_string": ";".join(f"{name}={value}" for name, value in parts.items())}
    if address.endpoint:
        raise PermissionError("--remote-endpoint needs an account key or a connection string")
    return {"account_name": account, "anon": False}


def _variable(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(f"AZURE_STORAGE_{name}") for name in names)), None)


def _impatient(storage: Any) -> Any:
    """Azure's client waits over a minute before it reports an outage. The uploader retries."""
    with contextlib.suppress(AttributeError):
        retry = storage.service_client._config.retry_policy
        retry.initial_backoff, retry.increment_base, retry.random_jitter_range = 0, 0.5, 0
    return storage
