"""Another run's replay, as the data of offline training."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from kerasrl.envs.backend import Spaces
from kerasrl.envs.config import EnvConfig
from kerasrl.errors import InputError, warn
from kerasrl.runs import archive
from kerasrl.runs.folder import checkpoints_in
from kerasrl.settings.fields import flag, settings_of
from kerasrl.settings.versions import upgraded
from kerasrl.state import State

Found = TypeVar("Found")

# The replay holds observations, rewards and terminals as these settings made them.
RECORDED = (
    "env",
    "obs_type",
    "screen_size",
    "frame_stack",
    "clip_rewards",
    "terminal_on_life_loss",
)


def settings_of_data(folder: str, save_dir: str | None) -> dict[str, Any]:
    """The environment and protocol that the run in `folder` played under."""
    if save_dir and Path(save_dir).expanduser().resolve() == Path(folder).expanduser().resolve():
        raise InputError("--offline and --save-dir name one folder. Choose another --save-dir.")
    manifest = _from_newest(archive.read_manifest, folder, save_dir)
    if manifest["agent"] != "dqn":
        raise InputError(
            f"--offline: {folder} is a run of {manifest['agent']}, which keeps no replay. "
            "Name a dqn run."
        )
    names = {*settings_of(EnvConfig), *RECORDED}
    return {name: value for name, value in upgraded(manifest["settings"]).items() if name in names}


def size_of_data(folder: str, save_dir: str | None) -> int:
    return _from_newest(archive.bytes_in_memory, folder, save_dir)


def require_as_recorded(config: Any, recorded: dict[str, Any]) -> None:
    for name in RECORDED:
        if recorded.get(name) not in (None, getattr(config, name)):
            raise InputError(
                f"--offline: the data has {flag(name)} {recorded[name]}, not "
                f"{getattr(config, name)}. Leave that setting out, and it is taken from the data."
            )


def read_replay(folder: str, spaces: Spaces) -> State:
    replay: State = _from_newest(archive.read_checkpoint, folder, None)["replay"]
    if not replay["ready"].any():
        raise InputError(f"--offline: the replay of {folder} is empty. Let that run go on.")
    frames, actions = replay["frames"], replay["actions"]
    has_frames = (frames.shape[1:], frames.dtype) == (spaces.frame_shape, spaces.dtype)
    if not has_frames or actions.max() >= spaces.num_actions:
        raise InputError(
            f"--offline: {folder} was played with other observations or actions than this "
            "environment has. Pass the same environment."
        )
    return replay


def _from_newest(read: Callable[[Path], Found], folder: str, save_dir: str | None) -> Found:
    """An offline run that has begun has the data itself, whatever has become of its source."""
    own = (
        [path for path in checkpoints_in(Path(save_dir).expanduser()) if _is_offline(path)]
        if save_dir
        else []
    )
    for checkpoint in reversed(own or checkpoints_in(Path(folder).expanduser())):
        try:
            return read(checkpoint)
        except archive.DamagedError as error:
            warn(f"{checkpoint} is damaged ({error}); trying the one before.")
    raise InputError(f"--offline: {folder} has no whole checkpoint. Name a dqn run's folder.")


def _is_offline(checkpoint: Path) -> bool:
    with contextlib.suppress(archive.DamagedError):
        return bool(archive.read_manifest(checkpoint)["settings"].get("offline"))
    return False
