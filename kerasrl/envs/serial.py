"""The stepping shared by environments that run one after another, in Python."""

import abc

import numpy as np

from kerasrl.envs.backend import Camera, Frames, Spaces


class SerialBackend(abc.ABC):
    def __init__(self, spaces: Spaces, num_envs: int, camera: Camera | None) -> None:
        self._spaces, self._num_envs, self._camera = spaces, num_envs, camera
        self._actions: list[int] = []

    @abc.abstractmethod
    def _start(self, index: int) -> np.ndarray:
        """Start a game; gives its first frame."""

    @abc.abstractmethod
    def _play(self, index: int, action: int) -> tuple[np.ndarray, float, bool, bool]:
        """Take a step; gives the frame, the reward, terminated and truncated."""

    def _lives(self) -> np.ndarray:
        return np.zeros(self._num_envs, np.int32)

    def reset(self) -> tuple[np.ndarray, np.ndarray]:
        return np.stack([self._start(index) for index in range(self._num_envs)]), self._lives()

    def send(self, actions: np.ndarray) -> None:
        self._actions = actions.tolist()

    def receive(self) -> Frames:
        count = self._num_envs
        frames = np.empty((count, *self._spaces.frame_shape), self._spaces.dtype)
        rewards = np.empty(count)
        terminated, truncated = np.empty(count, bool), np.empty(count, bool)
        last_frames = {}
        for i, action in enumerate(self._actions):
            frames[i], rewards[i], terminated[i], truncated[i] = self._play(i, action)
            if terminated[i] or truncated[i]:
                last_frames[i] = frames[i].copy()
                frames[i] = self._start(i)
        if self._camera and 0 in last_frames:
            self._camera.cut()
        return Frames(frames, rewards, terminated, truncated, self._lives(), last_frames)
