"""Any Gymnasium environment with discrete actions."""

import contextlib
import math
from typing import Any

import gymnasium as gym
import numpy as np

from kerasrl.envs.action_log import ActionLog
from kerasrl.envs.backend import Camera
from kerasrl.envs.factory import Env
from kerasrl.envs.serial import SerialBackend
from kerasrl.errors import InputError, TrainingError
from kerasrl.specs import DiscreteActions, EnvSpec, cast_without_loss
from kerasrl.state import State


def spec_of(env: Env, name: str, frame_stack: int) -> EnvSpec:
    actions, seen = env.action_space, env.observation_space
    if not isinstance(actions, gym.spaces.Discrete):
        kind = "continuous " if isinstance(actions, gym.spaces.Box) else ""
        raise InputError(
            f"{name} has the {kind}actions {actions}, and kerasrl needs Discrete ones. "
            "Choose another environment, or wrap this one in gymnasium.wrappers.DiscretizeAction."
        )
    common: dict[str, Any] = {
        "actions": DiscreteActions(int(actions.n), int(actions.start)),
        "stack": frame_stack if frame_stack > 1 else 0,
    }
    if isinstance(seen, gym.spaces.Discrete):
        states = range(int(seen.start), int(seen.start + seen.n))
        return EnvSpec("discrete", (), "int64", states=states, **common)
    if not isinstance(seen, gym.spaces.Box | gym.spaces.MultiBinary | gym.spaces.MultiDiscrete):
        raise InputError(
            f"{name} has {type(seen).__name__} observations, and kerasrl needs an array or a "
            "Discrete. Wrap it in gymnasium.wrappers.FlattenObservation and pass it to learn()."
        )
    shape = tuple(int(side) for side in seen.shape)
    is_image = len(shape) in (2, 3) and sorted(shape)[-2] >= 20
    return EnvSpec("image" if is_image else "vector", shape, np.dtype(seen.dtype).name, **common)


class GymBackend(SerialBackend):
    """Each episode starts from a seed of its own, so it can be played again after a resume."""

    def __init__(
        self,
        envs: list[Env],
        spec: EnvSpec,
        max_episode_steps: int,
        rng: np.random.Generator,
        camera: Camera | None,
    ) -> None:
        super().__init__(spec, len(envs), camera)
        self._envs, self._max_episode_steps = envs, max_episode_steps
        self.cleanup = contextlib.ExitStack()  # what `close` does
        self._action_log = ActionLog(len(envs), rng)

    def send(self, actions: np.ndarray) -> None:
        super().send(actions)
        self._action_log.record(actions)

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
        return frame, reward, terminated, truncated or too_long

    def _reset(self, index: int, seed: int) -> np.ndarray:
        try:
            observation, _ = self._envs[index].reset(seed=seed)
        except Exception as error:
            raise TrainingError(f"The environment's reset() failed: {error!r}.") from error
        return self._checked(observation)

    def _step(self, index: int, action: Any) -> tuple[np.ndarray, float, bool, bool]:
        try:
            result = self._envs[index].step(self._spec.actions.to_env(action))
            observation, reward, terminated, truncated, _ = result
        except Exception as error:
            raise TrainingError(f"The environment's step() failed: {error!r}.") from error
        return self._checked(observation), _as_reward(reward), bool(terminated), bool(truncated)

    def _checked(self, observation: Any) -> np.ndarray:
        frame, spec = np.asarray(observation), self._spec
        if frame.shape != spec.frame_shape or frame.dtype.kind not in "biuf":
            raise TrainingError(
                f"The environment returned an observation of shape {frame.shape} and type "
                f"{frame.dtype}, but its observation space has shape {spec.frame_shape}."
            )
        if frame.dtype.kind == "f" and not np.isfinite(frame).all():
            raise TrainingError("The environment returned a non-finite (NaN or inf) observation.")
        if (cast := cast_without_loss(frame, spec.dtype)) is None:
            raise TrainingError(
                f"The environment returned {frame.dtype} values from {frame.min():g} to "
                f"{frame.max():g}, which the {spec.dtype} of its observation space cannot hold. "
                "Correct the space's dtype, or the observations."
            )
        if spec.states and int(cast) not in spec.states:
            raise TrainingError(f"The environment returned the state {frame}, outside its space.")
        return cast


def _as_reward(returned: Any) -> float:
    """Takes any one number, even inside an array or a list."""
    try:
        reward = returned if type(returned) is float else float(np.asarray(returned).item())
    except (TypeError, ValueError):
        raise TrainingError(
            f"The environment returned the reward {returned!r:.80}, which is not one number."
        ) from None
    if not math.isfinite(reward):
        raise TrainingError(f"The environment returned the non-finite reward {reward}.")
    return reward
