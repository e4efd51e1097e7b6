"""One Gymnasium environment, with all that it returns checked."""

import collections
import numbers
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from kerasrl.envs.backend import Camera
from kerasrl.envs.factory import Env
from kerasrl.envs.gym.observations import read_frame, read_reward
from kerasrl.envs.gym.wrappers import observation_statistics
from kerasrl.errors import TrainingError
from kerasrl.specs import EnvSpec


class GymSimulator:
    """It has no lives. Its note, when an episode ends, is the mean of each value of `log_info`."""

    def __init__(
        self,
        env: Env,
        spec: EnvSpec,
        max_episode_steps: int,
        log_info: Sequence[str],
        camera: Camera | None,
    ) -> None:
        self._env, self._spec, self._max_episode_steps = env, spec, max_episode_steps
        self._log_info, self._camera, self._steps = log_info, camera, 0
        self._info_values = collections.defaultdict[str, list[float]](list)

    def start(self, seed: int) -> tuple[np.ndarray, int, None]:
        try:
            observation, info = self._env.reset(seed=seed)
        except Exception as error:
            raise TrainingError(f"The environment's reset() failed: {error!r}.") from error
        self._info_values.clear()
        self._steps = 0
        return read_frame(self._spec, self._env, observation, info, False), 0, None

    def play(self, action: Any) -> tuple[np.ndarray, float, bool, bool, int, Any]:
        frame, reward, terminated, truncated = self._step(action)
        if self._camera:
            self._camera.show(self._env.render)
        truncated, means = truncated or self._steps >= self._max_episode_steps, None
        if terminated or truncated:
            means = {key: statistics.fmean(values) for key, values in self._info_values.items()}
        return frame, reward, terminated, truncated, 0, means

    def replay(self, seed: int, actions: Sequence[Any]) -> np.ndarray | None:
        """Returns the frame that a saved episode had reached, or None if it now ends before."""
        frame = self.start(seed)[0]
        for action in actions:
            frame, _, terminated, truncated = self._step(action)
            if terminated or truncated:
                return None
        return frame

    def observation_statistics(self) -> list[Any]:
        return observation_statistics(self._env)

    def _step(self, action: Any) -> tuple[np.ndarray, float, bool, bool]:
        try:
            result = self._env.step(self._spec.actions.to_env(action))
            observation, reward, terminated, truncated, info = result
        except Exception as error:
            raise TrainingError(f"The environment's step() failed: {error!r}.") from error
        self._steps += 1
        for key in self._log_info:
            value = info.get(key)
            if isinstance(value, numbers.Real | np.bool_) and np.isfinite(float(value)):
                self._info_values[key].append(float(value))
        frame = read_frame(self._spec, self._env, observation, info, terminated or truncated)
        return frame, read_reward(reward), bool(terminated), bool(truncated)
