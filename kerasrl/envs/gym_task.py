"""A Gymnasium environment, given by id, as an instance or as a function."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from kerasrl.envs.backend import Camera
from kerasrl.envs.batched import BatchedEnv
from kerasrl.envs.config import EnvConfig
from kerasrl.envs.generic import Env, GymEnvs, spaces_of
from kerasrl.envs.names import all_roms, find_game, title_of
from kerasrl.envs.task import Task
from kerasrl.errors import InputError, did_you_mean


class GymTask(Task):
    def __init__(self, source: Env | Callable[[], Env] | None, config: EnvConfig) -> None:
        self.config = config
        self._source = source
        self._own = source if isinstance(source, gym.Env) else None
        self._pristine: Env | None = None
        probe = self._own or self._new(filmed=False)
        self._is_registered = source is None or _is_as_registered(probe)
        if source is not None:
            config.env = probe.spec.id if probe.spec else type(probe.unwrapped).__name__
        # Stacking here instead lets the replay keep each frame once.
        self._unstack = _is_plain_stack(probe) and not config.frame_stack
        config.obs_type = None
        config.frame_stack = probe.stack_size if self._unstack else config.frame_stack or 1  # type: ignore[attr-defined]
        self.spaces = spaces_of(self._unstacked(probe), config.env, config.frame_stack)
        self.pictures_per_second = probe.metadata.get("render_fps") or 30
        self._release(probe)

    def make(
        self,
        num_envs: int,
        rng: np.random.Generator,
        *,
        threads: int = 1,
        camera: Camera | None = None,
        window: bool = False,
        training: bool = False,
    ) -> BatchedEnv:
        envs = [self._own] if training and self._own else []
        while len(envs) < num_envs:
            envs.append(self._new(filmed=camera is not None and not envs))
        if len({id(env.unwrapped) for env in envs}) < num_envs:
            raise InputError("The env function returned one environment twice. Make a new one.")
        envs = [self._unstacked(env) for env in envs]
        limit = self.config.max_episode_steps
        games = GymEnvs(envs, self._release, self.spaces, limit, rng, camera)
        return BatchedEnv(games, self.spaces, num_envs)

    def describe(self) -> str:
        spaces = self.spaces
        seen = f"{len(spaces.states)} states" if spaces.states else f"{spaces.dtype} {spaces.shape}"
        return (
            f"{self.config.env}: {spaces.kind} observations ({seen}), {spaces.num_actions} actions"
        )

    def protocol(self) -> dict[str, Any]:
        return {
            "env": self.config.env,
            "custom_env": not self._is_registered,
            "screen_size": None,
            "frame_stack": self.config.frame_stack,
            "frame_skip": 1,
            "sticky_actions": 0.0,
            "max_episode_steps": self.config.max_episode_steps,
            "action_meanings": [
                str(self.spaces.first_action + index) for index in range(self.spaces.num_actions)
            ],
        }

    def require_copies(self) -> None:
        if self._own and not self._pristine:
            try:
                self._pristine = copy.deepcopy(self._own)
            except Exception as error:
                raise InputError(
                    f"This run needs several copies of the environment, which cannot be copied "
                    f"({error!r}). Pass a function that makes one in its place."
                ) from error

    def require_pictures(self) -> None:
        env = self._own or self._new(filmed=True)
        try:
            if env.render_mode != "rgb_array":
                raise InputError(
                    f"{self.config.env} cannot be filmed: it needs render_mode='rgb_array'."
                )
            env.reset(seed=0)
            env.render()
        except gym.error.DependencyNotInstalled as error:
            raise InputError(f"{self.config.env} cannot be filmed: {error}") from None
        finally:
            self._release(env)

    def _new(self, filmed: bool) -> Env:
        if self._source is None:
            return _make_registered(self.config.env, filmed)
        if self._own:
            self.require_copies()
            assert self._pristine is not None
            return copy.deepcopy(self._pristine)
        env = self._source() if callable(self._source) else self._source
        if not isinstance(env, gym.Env):
            raise InputError(
                "env must be a name, one gymnasium.Env, or a function that makes one, not "
                f"{type(env).__name__}. To play several at once, set num_envs."
            )
        return env

    def _unstacked(self, env: Env) -> Env:
        return env.env if self._unstack and isinstance(env, gym.Wrapper) else env

    def _release(self, env: Env) -> None:
        if not self._own or env.unwrapped is not self._own.unwrapped:
            env.close()


def _make_registered(name: str, filmed: bool) -> Env:
    options: dict[str, Any] = {"render_mode": "rgb_array"} if filmed else {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return gym.make(name, disable_env_checker=True, **options)
    except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv):
        known = [*map(title_of, all_roms()), *gym.registry]
        raise InputError(
            f"--env: {name!r} is neither an Atari game nor a Gymnasium id."
            + did_you_mean(name, known)
        ) from None
    except (gym.error.Error, ImportError, TypeError, ValueError) as error:
        raise InputError(f"--env: cannot make {name!r}: {error}") from None


def _is_plain_stack(env: Env) -> bool:
    return (
        isinstance(env, gym.wrappers.FrameStackObservation)
        and env.padding_type == "reset"
        and env.stack_size > 1
    )


def _is_as_registered(env: Env) -> bool:
    """Whether `gym.make` of its id alone gives this same environment."""
    spec = env.spec
    registered = gym.registry.get(spec.id) if spec else None
    if spec is None or registered is None or find_game(spec.id):
        return False
    arguments = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
    return (repr(arguments), spec.max_episode_steps, spec.additional_wrappers) == (
        repr(registered.kwargs),
        registered.max_episode_steps,
        registered.additional_wrappers,
    )
