"""A Gymnasium environment, given by id, as an instance or as a function."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from kerasrl.envs import wrappers
from kerasrl.envs.backend import Camera
from kerasrl.envs.batched import BatchedEnv
from kerasrl.envs.config import EnvConfig
from kerasrl.envs.copies import EnvCopier, RandomStreams
from kerasrl.envs.generic import Env, GymEnvs, spaces_of
from kerasrl.envs.names import all_roms, is_atari_id, title_of
from kerasrl.envs.pictures import as_rgb
from kerasrl.envs.task import Task
from kerasrl.errors import InputError, did_you_mean, reason_of
from kerasrl.seeding import generator

_SAME_ENV_TWICE = (
    "The env function returned one environment twice, and this run needs several. Let it make a "
    "new one each time, or pass the environment itself."
)


class GymTask(Task):
    def __init__(self, source: Env | Callable[[], Env] | None, config: EnvConfig) -> None:
        self.config = config
        self._own = source if isinstance(source, gym.Env) else None
        self._factory = None if self._own else source
        self._copier: EnvCopier | None = None
        self._in_training: Env | None = None
        probe = self._own or self._new()
        self._first: Env | None = probe.unwrapped
        self._is_registered = source is None or _is_as_registered(probe)
        if source is not None:
            config.env = probe.spec.id if probe.spec else type(probe.unwrapped).__name__
        self._replaces_time_limit = bool(config.max_episode_steps) and config.settings_version > 1
        if config.settings_version == 1:
            config.max_episode_steps = config.episode_limit

        # Stacking here instead lets the replay keep each frame once.
        stack = wrappers.stack_size_of(probe)
        names_that_stack = config.frame_stack == stack and config.settings_version > 1
        self._unstack = bool(stack) and (not config.frame_stack or names_that_stack)
        config.obs_type, config.frame_stack = None, config.frame_stack or stack or 1
        self.spaces = spaces_of(self._unstacked(probe), config.env, config.frame_stack)
        self.pictures_per_second = probe.metadata.get("render_fps") or 30
        self._frame_protocol = wrappers.frame_protocol(probe)
        self._warnings = wrappers.wrapper_warnings(probe)
        self._streams = RandomStreams(probe)
        self._release(probe)

    def __getstate__(self) -> dict[str, Any]:
        """Another process gets the means of making environments, and none of this one's."""
        if self._own:
            self.require_copies()
        return vars(self) | {"_own": None, "_first": None, "_in_training": None}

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
        limit = self.config.episode_limit
        with contextlib.ExitStack() as cleanup:
            envs: list[Env] = []
            for stream in rng.spawn(num_envs):
                is_original = training and not envs
                env = (is_original and self._own) or self._new(filmed=bool(camera) and not envs)
                if any(env.unwrapped is other.unwrapped for other in envs):
                    raise InputError(_SAME_ENV_TWICE)
                cleanup.callback(self._release, env)
                if not is_original:
                    self._streams.separate(env, stream)
                if self._in_training and not training:
                    wrappers.copy_observation_statistics(self._in_training, env)
                if self._replaces_time_limit:
                    cleanup.enter_context(wrappers.time_limit_lifted(env, limit))
                envs.append(env)
            if training:
                self._in_training = envs[0]
            unstacked = [self._unstacked(env) for env in envs]
            games = GymEnvs(unstacked, self.spaces, limit, rng, camera)
            batched = BatchedEnv(games, self.spaces, num_envs)
            games.cleanup = cleanup.pop_all()
        return batched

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
            "frame_stack": self.config.frame_stack,
            **self._frame_protocol,
            "max_episode_steps": self.config.episode_limit,
            "replaces_time_limit": self._replaces_time_limit,
            "action_meanings": [
                str(self.spaces.first_action + index) for index in range(self.spaces.num_actions)
            ],
        }

    def warnings(self) -> list[str]:
        untrue = [self._copier.warning] if self._copier and self._copier.warning else []
        return [*self._warnings, *untrue]

    def rehearse(self, num_envs: int) -> None:
        try:
            self.make(num_envs, generator(0, "rehearsal")).close()
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"Evaluation needs {num_envs} more environments, and one failed to start "
                f"({reason_of(error)}). Lower eval_episodes, or set eval_freq to 0."
            ) from error

    def require_copies(self) -> None:
        if self._own:
            self._copier = self._copier or EnvCopier(self._own)
        elif self._first:
            second = self._new()
            if second.unwrapped is self._first:
                raise InputError(_SAME_ENV_TWICE)
            second.close()
            self._first = None  # once is enough

    def require_pictures(self) -> None:
        env = self._own or self._new(filmed=True)
        try:
            if env.render_mode != "rgb_array":
                raise ValueError("it needs render_mode='rgb_array'")
            env.reset(seed=0)
            as_rgb(env.render())
        except Exception as error:
            raise InputError(f"{self.config.env} cannot be filmed: {reason_of(error)}.") from error
        finally:
            self._release(env)

    def _new(self, *, filmed: bool = False) -> Env:
        if self._own:
            self.require_copies()
        if self._copier:
            return self._copier.copy()
        if self._factory is None:
            return _make_registered(self.config.env, filmed)
        env = self._factory() if callable(self._factory) else self._factory
        if not isinstance(env, gym.Env):
            raise InputError(
                "env must be a name, one gymnasium.Env, or a function that makes one, not "
                f"{type(env).__name__}. To play several at once, set num_envs."
            )
        return env

    def _unstacked(self, env: Env) -> Env:
        return env.env if self._unstack and isinstance(env, gym.Wrapper) else env

    def _release(self, env: Env) -> None:
        if env is not self._own:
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


def _is_as_registered(env: Env) -> bool:
    """Whether `gym.make` of its id alone gives this same environment."""
    spec = env.spec
    registered = gym.registry.get(spec.id) if spec else None
    if spec is None or registered is None or is_atari_id(spec.id):
        return False
    arguments = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
    return (repr(arguments), spec.max_episode_steps, spec.additional_wrappers) == (
        repr(registered.kwargs),
        registered.max_episode_steps,
        registered.additional_wrappers,
    )
