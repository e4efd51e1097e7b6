"""Steps Gymnasium environments, one after another."""

import collections
import contextlib
import numbers
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from kerasrl.envs.action_log import ActionLog
from kerasrl.envs.backend import BackendStep, Camera
from kerasrl.envs.factory import Env
from kerasrl.envs.gym.observations import read_frame, read_reward
from kerasrl.envs.serial import SerialBackend
from kerasrl.errors import TrainingError, warn_once
from kerasrl.specs import EnvSpec
from kerasrl.state import State


class GymBackend(SerialBackend):
    """Each episode starts from a seed of its own, so it can be played again after a resume."""

    def __init__(
        self,
        envs: list[Env],
        spec: EnvSpec,
        max_episode_steps: int,
        rng: np.random.Generator,
        camera: Camera | None,
        log_info: Sequence[str],
        found_info: set[str],
    ) -> None:
        super().__init__(spec, len(envs), camera)
        self._envs, self._max_episode_steps = envs, max_episode_steps
        self.cleanup = contextlib.ExitStack()  # what `close` does
        self._action_log = ActionLog(len(envs), rng, spec.actions.dtype)
        self._log_info, self._found_info = log_info, found_info
        self._info_values = [collections.defaultdict[str, list[float]](list) for _ in envs]
        self._episode_infos: dict[int, dict[str, float]] = {}

    def send(self, actions: np.ndarray) -> None:
        super().send(actions)
        self._action_log.record(actions)

    def receive(self) -> BackendStep:
        self._episode_infos = {}
        step = super().receive()
        return step._replace(infos=self._episode_infos) if self._episode_infos else step

    def get_state(self) -> State:
        return self._action_log.get_state()

    def restore(self, state: State) -> np.ndarray:
        self._action_log.set_state(state)
        frames = []
        for index, seed in enumerate(self._action_log.seeds):
            frame = self._reset(index, seed)
            for action in self._action_log.actions[index]:
                frame, _, terminated, truncated = self._step(index, action)
                if terminated or truncated:
                    return np.empty(0)  # the saved episode had not ended, so this is another
            frames.append(frame)
        return np.stack(frames)

    def close(self) -> None:
        self.cleanup.close()

    def _start(self, index: int) -> np.ndarray:
        return self._reset(index, self._action_log.reseed(index))

    def _play(self, index: int, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool]:
        frame, reward, terminated, truncated = self._step(index, action)
        if self._camera and index == 0:
            self._camera.show(self._envs[0].render)
        too_long = len(self._action_log.actions[index]) >= self._max_episode_steps
        if self._log_info and (terminated or truncated or too_long):
            self._episode_infos[index] = self._mean_info(index)
        return frame, reward, terminated, truncated or too_long

    def _reset(self, index: int, seed: int) -> np.ndarray:
        try:
            observation, info = self._envs[index].reset(seed=seed)
        except Exception as error:
            raise TrainingError(f"The environment's reset() failed: {error!r}.") from error
        self._info_values[index].clear()
        return read_frame(self._spec, self._envs[index], observation, info, False)

    def _step(self, index: int, action: Any) -> tuple[np.ndarray, float, bool, bool]:
        try:
            result = self._envs[index].step(self._spec.actions.to_env(action))
            observation, reward, terminated, truncated, info = result
        except Exception as error:
            raise TrainingError(f"The environment's step() failed: {error!r}.") from error
        for key in self._log_info:
            if isinstance(value := info.get(key), numbers.Real | np.bool_) and np.isfinite(
                float(value)
            ):
                self._info_values[index][key].append(float(value))
        frame = read_frame(
            self._spec, self._envs[index], observation, info, terminated or truncated
        )
        return frame, read_reward(reward), bool(terminated), bool(truncated)

    def _mean_info(self, index: int) -> dict[str, float]:
        self._found_info.update(self._info_values[index])
        for key in set(self._log_info) - self._found_info:
            warn_once(f"--log-info: the info of a whole episode had no number under {key!r}.")
        return {key: statistics.fmean(values) for key, values in self._info_values[index].items()}
