"""One Gymnasium environment, with all that it returns checked."""

import collections
import contextlib
import numbers
import statistics
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasrl.envs.backend import Camera
from kerasrl.envs.factory import Env
from kerasrl.envs.gym.observations import read_frame, read_reward
from kerasrl.envs.gym.wrappers import ScoreMeter, is_gymnasiums_own, observation_statistics
from kerasrl.errors import TrainingError
from kerasrl.seeding import GlobalStreams
from kerasrl.specs import EnvSpec


class EpisodeNote(NamedTuple):
    info: dict[str, float]  # the mean of each value of `log_info`
    score: float | None  # if it is not the sum of the rewards


class GymSimulator:
    """It has no lives. When an episode ends, its note is an `EpisodeNote`."""

    def __init__(
        self,
        env: Env,
        spec: EnvSpec,
        max_episode_steps: int,
        log_info: Sequence[str],
        camera: Camera | None,
        meter: ScoreMeter | None,
    ) -> None:
        self._env, self.spec, self._max_episode_steps = env, spec, max_episode_steps
        self._log_info, self._camera, self._steps = log_info, camera, 0
        self._info_values = collections.defaultdict[str, list[float]](list)
        # Swapping the streams takes as long as a step of a small task.
        self._meter, self._streams = meter, None if is_gymnasiums_own(env) else GlobalStreams()
        self._in_streams = self._streams or contextlib.nullcontext()

    def start(self, seed: int) -> tuple[np.ndarray, int, None]:
        if self._streams:
            self._streams.seed(seed)
        try:
            with self._in_streams:
                observation, info = self._env.reset(seed=seed)
        except Exception as error:
            raise TrainingError(f"The environment's reset() failed: {error!r}.") from error
        self._info_values.clear()
        self._steps = 0
        return read_frame(self.spec, self._env, observation, info, False), 0, None

    def play(self, action: Any) -> tuple[np.ndarray, float, bool, bool, int, Any]:
        frame, reward, terminated, truncated = self._step(action)
        if self._camera:
            self._camera.show(self._env.render)
        truncated, note = truncated or self._steps >= self._max_episode_steps, None
        if terminated or truncated:
            means = {key: statistics.fmean(values) for key, values in self._info_values.items()}
            note = EpisodeNote(means, self._meter.score if self._meter else None)
        return frame, reward, terminated, truncated, 0, note

    def replay(
        self, seed: int, actions: Sequence[Any], checksums: Sequence[int]
    ) -> np.ndarray | None:
        """Returns the frame that a saved episode had reached, or None if it now goes otherwise.

        An action is sent only on the frame that it was chosen for. A checksum of 0 is unknown.
        """
        frame = self.start(seed)[0]
        for action, checksum in zip(actions, checksums, strict=True):
            if checksum not in (0, zlib.crc32(frame.tobytes())):
                return None
            frame, _, terminated, truncated = self._step(action)
            if terminated or truncated:
                return None
        return frame

    def observation_statistics(self) -> list[Any]:
        return observation_statistics(self._env)

    def _step(self, action: Any) -> tuple[np.ndarray, float, bool, bool]:
        try:
            with self._in_streams:
                result = self._env.step(self.spec.actions.to_env(action))
            observation, reward, terminated, truncated, info = result
        except Exception as error:
            raise TrainingError(f"The environment's step() failed: {error!r}.") from error
        self._steps += 1
        for key in self._log_info:
            value = info.get(key)
            if isinstance(value, numbers.Real | np.bool_) and np.isfinite(float(value)):
                self._info_values[key].append(float(value))
        frame = read_frame(self.spec, self._env, observation, info, terminated or truncated)
        return frame, read_reward(reward), bool(terminated), bool(truncated)
