"""A Gymnasium environment, given by id, as an instance or as a function."""

import contextlib
import warnings
from typing import Any

import gymnasium as gym
import numpy as np

from kerasrl.config.environment import EnvSettings
from kerasrl.config.layers import Layer
from kerasrl.envs.atari.names import all_roms, is_atari_id, title_of
from kerasrl.envs.backend import Camera
from kerasrl.envs.batched import BatchedEnv
from kerasrl.envs.factory import Env, EnvFactory, EnvSource
from kerasrl.envs.gym import wrappers
from kerasrl.envs.gym.backend import GymBackend, spec_of
from kerasrl.envs.gym.copies import EnvCopier, RandomStreams
from kerasrl.envs.pictures import as_rgb
from kerasrl.errors import InputError, did_you_mean, reason_of
from kerasrl.seeding import generator

_SAME_ENV_TWICE = (
    "The env function returned one environment twice, and this run needs several. Let it make a "
    "new one each time, or pass the environment itself."
)


class GymFactory(EnvFactory):
    def __init__(self, source: EnvSource, written: Layer, defaults: Layer) -> None:
        self._own = source if isinstance(source, gym.Env) else None
        self._source = None if self._own else source
        self._copier: EnvCopier | None = None
        self._in_training: Env | None = None
        probe = self._own or self._new()
        self._first: Env | None = probe.unwrapped
        self.is_custom = not isinstance(source, str) and not _is_as_registered(probe)
        name = probe.spec.id if probe.spec else type(probe.unwrapped).__name__
        # Stacking here instead of in the user's wrapper lets the replay keep each frame once.
        stack, values = wrappers.stack_size_of(probe), defaults | written
        stacks_again = values.get("version") == 1 and "frame_stack" in written
        values.setdefault("frame_stack", stack)
        self._unstack = bool(stack) and values["frame_stack"] == stack and not stacks_again
        values |= {"env": source if isinstance(source, str) else name, "obs_type": None}
        self.settings = settings = EnvSettings(**values)
        self._replaces_time_limit = bool(settings.max_episode_steps) and settings.version > 1
        self.spec = spec_of(self._unstacked(probe), settings.env, settings.frame_stack)
        self.frames_per_second = probe.metadata.get("render_fps") or 30
        self._frame_protocol = wrappers.frame_protocol(probe)
        self._warnings = wrappers.wrapper_warnings(probe)
        self._streams = RandomStreams(probe)
        self._release(probe)

    def __getstate__(self) -> dict[str, Any]:
        """Sends another process the means of making environments, and none of this one's."""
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
        limit = self.settings.episode_limit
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
            backend = GymBackend(unstacked, self.spec, limit, rng, camera)
            batched = BatchedEnv(
                backend, self.spec, num_envs, clip_rewards=self.settings.clip_rewards
            )
            backend.cleanup = cleanup.pop_all()
        return batched

    def describe(self) -> str:
        spec = self.spec
        seen = f"{len(spec.states)} states" if spec.states else f"{spec.dtype} {spec.shape}"
        return f"{self.settings.env}: {spec.kind} observations ({seen}), {spec.actions.n} actions"

    def protocol(self) -> dict[str, Any]:
        actions = self.spec.actions
        return {
            "env": self.settings.env,
            "custom_env": self.is_custom,
            "frame_stack": self.settings.frame_stack,
            **self._frame_protocol,
            "max_episode_steps": self.settings.episode_limit,
            "replaces_time_limit": self._replaces_time_limit,
            "action_meanings": [str(actions.start + index) for index in range(actions.n)],
        }

    def warnings(self) -> list[str]:
        untrue = [self._copier.warning] if self._copier and self._copier.warning else []
        return [*self._warnings, *untrue]

    def require_envs(self, num_envs: int) -> None:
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

    def require_rendering(self) -> None:
        env = self._own or self._new(filmed=True)
        try:
            if env.render_mode != "rgb_array":
                raise ValueError("it needs render_mode='rgb_array'")
            env.reset(seed=0)
            as_rgb(env.render())
        except Exception as error:
            raise InputError(
                f"{self.settings.env} cannot be filmed: {reason_of(error)}."
            ) from error
        finally:
            self._release(env)

    def _new(self, *, filmed: bool = False) -> Env:
        if self._own:
            self.require_copies()
        if self._copier:
            return self._copier.copy()
        if isinstance(self._source, str):
            return _make_registered(self._source, filmed)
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
    """Returns whether `gym.make` of its id alone gives this same environment."""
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
