"""A run's checkpoints, here and on remote storage: which to resume from and which to keep."""

import contextlib
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path

from kerasrl import atomic
from kerasrl.errors import InputError, OtherSettingsError, warn
from kerasrl.runs import archive
from kerasrl.runs.archive import DamagedError, Manifest
from kerasrl.runs.config import RunConfig
from kerasrl.runs.folder import RunFolder, checkpoint_name, saved_step_of
from kerasrl.runs.remote import Remote, RemoteError
from kerasrl.settings.files import read_table
from kerasrl.settings.layers import contradictions, to_json
from kerasrl.settings.versions import version_of
from kerasrl.state import State


class Checkpoints:
    def __init__(self, config: RunConfig, folder: RunFolder, remote: Remote | None) -> None:
        self._config, self._folder, self._remote = config, folder, remote
        self.run_id = uuid.uuid4().hex  # tells this run's remote copy from another run's
        self.resumed_from: Manifest | None = None
        self._held: str | None = None
        self._pruning = threading.Lock()

    def load_newest(self) -> State | None:
        """The newest whole checkpoint, or None if there has never been one."""
        local = self._folder.checkpoint_names()
        remote = self._remote_manifests(has_local=bool(local))
        names = sorted({*local, *remote}, reverse=True)
        if not self._config.load_on_start and (names or self._folder.has_results()):
            raise InputError(
                f"{self._remote if remote else self._folder} holds a run, which is never "
                "overwritten. Choose another place, or drop --no-load-on-start to resume it."
            )
        self._refuse_two_runs(local, remote)
        if not local and not self._folder.holds_stored_settings():
            self._folder.require_no_foreign_files()
        damaged = []
        for name in names:
            for manifest in [None] * (name in local) + ([remote[name]] if name in remote else []):
                try:
                    state = self._load(name, manifest)
                except DamagedError as error:
                    place = self._folder if manifest is None else self._remote
                    warn(f"Checkpoint {name} in {place} is damaged: {error}.")
                    damaged.append(name)
                    continue
                self._set_aside([other for other in damaged if other != name])
                if damaged:
                    warn(f"Falling back to checkpoint {name}.")
                return state
        if names or self._folder.has_results():
            raise InputError(
                f"{self._folder} holds a run, but no whole checkpoint to resume from. Nothing was "
                "changed. Choose another --save-dir to start again."
            )
        return None

    def save(self, step: int, state: State) -> None:
        """Older checkpoints are removed only once this one is whole."""
        about = {"agent": self._config.agent, "run_id": self.run_id, "step": step}
        path = self._folder.checkpoints / checkpoint_name(step)
        with atomic.replacing(path, archive.FILES) as partial:
            archive.write_checkpoint(partial, state, about | {"settings": to_json(self._config)})
        self.prune()

    def prune(self) -> None:
        with self._pruning:
            for name in self._folder.checkpoint_names()[: -self._config.keep_checkpoints]:
                if name != self._held:
                    atomic.remove_folder(self._folder.checkpoints / name, archive.FILES)

    @contextlib.contextmanager
    def holding_newest(self) -> Iterator[Path | None]:
        """Gives the newest checkpoint to another thread. It is not pruned until the block ends."""
        with self._pruning:
            self._held = max(self._folder.checkpoint_names(), default=None)
        try:
            yield self._folder.checkpoints / self._held if self._held else None
        finally:
            self._held = None
            self.prune()

    def _remote_manifests(self, *, has_local: bool) -> dict[str, bytes]:
        if not self._remote:
            return {}
        try:
            manifests = self._remote.manifests()
            if not manifests:
                self._remote.require_no_foreign_files(self._folder)
        except RemoteError as error:
            if error.is_refusal:
                raise InputError(str(error)) from None
            if not has_local:  # starting afresh would throw away a run that may be there
                raise RemoteError(f"{error} Try again when it can be reached.") from None
            warn(f"{error} Going on from the local checkpoint.")
            return {}
        return manifests

    def _load(self, name: str, remote_manifest: bytes | None) -> State:
        path = self._folder.checkpoints / name
        if remote_manifest is None:
            manifest = self._accepted(archive.read_manifest(path))
            state = archive.read_checkpoint(path)
        else:
            assert self._remote is not None
            manifest = self._accepted(archive.parse_manifest(remote_manifest, self._remote))
            self._folder.claim()
            with atomic.replacing(path, archive.FILES) as partial:
                self._remote.download(name, partial)
                state = archive.read_checkpoint(partial)
        self.run_id, self.resumed_from = manifest["run_id"], manifest
        return state

    def _accepted(self, manifest: Manifest) -> Manifest:
        saved = manifest["settings"] | {"agent": manifest["agent"]}
        _require_agreement(self._config, self._folder, saved, manifest["step"])
        return manifest

    def _refuse_two_runs(self, local: list[str], remote: dict[str, bytes]) -> None:
        paths = [self._folder.checkpoints / name / archive.MANIFEST for name in local]
        here = archive.run_ids(path.read_bytes() for path in paths if path.is_file())
        if here and archive.run_ids(remote.values()) - here:
            raise InputError(
                f"{self._remote} holds another run than {self._folder}. Give each run its own."
            )

    def _set_aside(self, names: list[str]) -> None:
        """Damaged checkpoints must not count among the newest when old ones are pruned."""
        for path in (self._folder.checkpoints / name for name in names):
            if path.exists():
                atomic.set_aside(path, "damaged")


def require_resumable(config: RunConfig, folder: RunFolder) -> None:
    """Refuse settings that contradict the run in `folder`, without loading its checkpoint."""
    if not folder.checkpoint_names() and not folder.has_results():
        if not folder.holds_stored_settings():
            folder.require_no_foreign_files()
        return
    try:
        saved = read_table(folder.args)
    except InputError:
        return  # only its checkpoints can tell
    _require_agreement(config, folder, saved, saved_step_of(folder.path))


def _require_agreement(config: RunConfig, folder: RunFolder, saved: State, step: int) -> None:
    if saved.get("agent") != config.agent:
        problems = [f"the agent was {saved.get('agent')} and is now {config.agent}"]
    else:
        problems = contradictions(config, saved)
    if config.num_steps < min(step, saved.get("num_steps") or 0):
        problems.append(f"--num-steps (num_steps) is below the {step:,} done")
    if problems or version_of(saved) != config.settings_version:
        error = OtherSettingsError(
            f"Cannot resume the run in {folder}: {'; '.join(problems)}. "
            "Use its settings, or choose another --save-dir."
        )
        error.settings_version = version_of(saved)
        raise error
