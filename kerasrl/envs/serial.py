"""The stepping shared by environments that run one after another, in Python."""

import abc

import numpy as np

from kerasrl.envs.backend import BackendStep, Camera
from kerasrl.specs import EnvSpec


class SerialBackend(abc.ABC):
    def __init__(self, spec: EnvSpec, num_envs: int, camera: Camera | None) -> None:
        self._spec, self._num_envs, self._camera = spec, num_envs, camera
        self._actions = np.empty(0)

    @abc.abstractmethod
    def _start(self, index: int) -> np.ndarray:
        """Starts an episode, and returns its first frame."""

    @abc.abstractmethod
    def _play(self, index: int, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool]:
        """Takes a step, and returns the frame, the reward, terminated and truncated."""

    def _lives(self) -> np.ndarray:
        return np.zeros(self._num_envs, np.int32)

    def reset(self) -> tuple[np.ndarray, np.ndarray]:
        return np.stack([self._start(index) for index in range(self._num_envs)]), self._lives()

    def send(self, actions: np.ndarray) -> None:
        self._actions = actions

    def receive(self) -> BackendStep:
        count = self._num_envs
        frames = np.empty((count, *self._spec.frame_shape), self._spec.dtype)
        rewards = np.empty(count)
        terminated, truncated = np.empty(count, bool), np.empty(count, bool)
        last_frames = {}
        for i in range(count):
            frames[i], rewards[i], terminated[i], truncated[i] = self._play(i, self._actions[i])
            if terminated[i] or truncated[i]:
                last_frames[i] = frames[i].copy()
                frames[i] = self._start(i)
        if self._camera and 0 in last_frames:
            self._camera.cut()
        return BackendStep(frames, rewards, terminated, truncated, self._lives(), last_frames)
