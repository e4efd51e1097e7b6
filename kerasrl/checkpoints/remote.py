"""A run's copy on Azure, S3 or Google Cloud Storage, through fsspec."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from kerasrl.checkpoints import archive
from kerasrl.config.addresses import Address
from kerasrl.config.versions import are_stored_settings
from kerasrl.errors import InputError, TrainingError
from kerasrl.redaction import redacted
from kerasrl.runs.folder import RunFolder, is_checkpoint_name

_REFUSED = re.compile(
    r"PermissionError|AccessDenied|InvalidAccessKeyId|SignatureDoesNotMatch"  # S3
    r"|NoCredentialsError"
    r"|AuthenticationFailed|Authorization\w*(Failure|Mismatch)|ClientAuthenticationError"  # Azure
    r"|CredentialUnavailableError|Must provide either"
    r"|Forbidden|HttpError: .*, 40[13]$|RefreshError|DefaultCredentialsError",  # Google
    re.DOTALL,
)
_PERMISSIONS = {
    "s3": "s3:ListBucket, s3:GetObject, s3:PutObject and s3:DeleteObject",
    "az": "the role Storage Blob Data Contributor",
    "gs": "storage.objects.list, get, create and delete",
}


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
            self._put_first_file(storage, directory / archive.TREE, f"{target}/{archive.TREE}")
            storage.put_file(str(directory / archive.ARRAYS), f"{target}/{archive.ARRAYS}")
            storage.pipe_file(f"{target}/{archive.MANIFEST}", manifest)
            for other in present:
                if other < name and other not in kept:
                    self._remove(storage, other)

    def upload_file(self, relative: str, data: bytes) -> None:
        with self._connection() as storage:
            storage.pipe_file(f"{self._address.path}/{relative}", data)

    def _put_first_file(self, storage: Any, file: Path, target: str) -> None:
        """Uploads a file, and creates the bucket if need be.

        Only a write shows that the bucket is missing: credentials for a prefix cannot see it.
        """
        data = file.read_bytes()
        try:
            storage.pipe_file(target, data)
        except Exception as error:
            if not isinstance(error, FileNotFoundError) and "ContainerNotFound" not in str(error):
                raise
            storage.mkdir(self._address.path.split("/")[0])
            storage.pipe_file(target, data)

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

    @contextlib.contextmanager
    def _connection(self) -> Iterator[Any]:
        try:
            self._filesystem = self._filesystem or _connect(self._address)
            yield self._filesystem
        except InputError:
            raise
        except Exception as error:  # noqa: BLE001 - each client has errors of its own
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> RemoteError:
        whole = redacted(f"{type(error).__name__}: {error}", self._address.key)
        reason = " ".join(whole.splitlines()[:2])[:400].rstrip(".")
        if not _REFUSED.search(whole):
            return RemoteError(f"Remote storage {self} failed ({reason}).")
        failure = RemoteError(
            f"Remote storage {self} refused ({reason}). Check the credentials, which need "
            f"{_PERMISSIONS[self._address.protocol]} there."
        )
        failure.is_refusal = True
        return failure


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
    """Returns the client's options: from the address, else from the environment."""
    pairs = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";")
    parts = dict(pair.split("=", 1) for pair in pairs if "=" in pair)
    named = parts.get("AccountName") or _account_of(parts.get("BlobEndpoint", ""))
    account = address.account or named or _variable("ACCOUNT_NAME", "ACCOUNT")
    is_for_another = bool(parts and address.account and named != address.account)
    if is_for_another:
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
    if is_for_another:  # the client would take that string for itself, and write to that account
        raise InputError(
            f"AZURE_STORAGE_CONNECTION_STRING is not for the account {account}. Unset it, or give "
            f"the key of {account}."
        )
    if address.endpoint:
        raise PermissionError("--remote-endpoint needs an account key or a connection string")
    return {"account_name": account, "anon": False}


def _account_of(endpoint: str) -> str | None:
    """Returns the account's name.

    Azure has the account at the start of the host, and an emulator at the start of the path.
    """
    match = re.match(r"https?://(?:(\w+)\.blob\.|[^/]+/(\w+))", endpoint)
    return match[1] or match[2] if match else None


def _variable(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(f"AZURE_STORAGE_{name}") for name in names)), None)


def _impatient(storage: Any) -> Any:
    """Shortens retries.

    Azure's client waits over a minute before it reports an outage. The uploader retries.
    """
    with contextlib.suppress(AttributeError):
        retry = storage.service_client._settings.retry_policy
        retry.initial_backoff, retry.increment_base, retry.random_jitter_range = 0, 0.5, 0
    return storage
