"""A Gymnasium environment, given by id, as an instance or as a function."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from kerasrl.config.environment import EnvSettings, without_secrets
from kerasrl.config.layers import Layer
from kerasrl.envs.atari.names import is_atari_id
from kerasrl.envs.backend import Camera
from kerasrl.envs.batched import BatchedEnv
from kerasrl.envs.factory import Env, EnvFactory, EnvSource
from kerasrl.envs.gym import sources, wrappers
from kerasrl.envs.gym.backend import GymBackend
from kerasrl.envs.gym.copies import EnvCopier, RandomStreams
from kerasrl.envs.gym.simulator import GymSimulator
from kerasrl.envs.gym.spaces import has_mask_key, spec_of
from kerasrl.envs.pictures import as_rgb
from kerasrl.envs.workers import NO_WORKERS, Workers, open_pool
from kerasrl.errors import InputError, WorkerError, reason_of
from kerasrl.imports import import_name
from kerasrl.seeding import generator
from kerasrl.specs import EnvSpec

_SAME_ENV_TWICE = (
    "The env function returned one environment twice, and this run needs several. Let it make a "
    "new one each time, or pass the environment itself."
)


class GymFactory(EnvFactory):
    """Makes a user's environment.

    Args:
        source: A name, an environment, a vector environment, or a function that makes one.
        written, defaults: As for `open_env`.
        own_wrappers: Functions, in place of the setting `wrapper`.
        may_call: Whether a name may be `module:Class`.
    """

    def __init__(
        self,
        source: EnvSource,
        written: Layer,
        defaults: Layer,
        own_wrappers: Sequence[Any] = (),
        may_call: bool = True,
    ) -> None:
        values = defaults | written
        self._arguments = values.get("env_kwargs") or {}
        self._wrappers = own_wrappers or [
            import_name(x, "--wrapper") for x in values.get("wrapper") or ()
        ]
        if self._arguments and isinstance(source, gym.Env | gym.vector.VectorEnv):
            raise InputError(
                "env_kwargs are for making an environment, and this one is made already."
            )
        self._own = sources.wrapped(source, self._wrappers) if isinstance(source, gym.Env) else None
        own_class = may_call and isinstance(source, str) and sources.class_named(source)
        self._sources: list[Any] = [] if self._own else [own_class or source]
        if isinstance(source, gym.vector.VectorEnv):
            self._sources, self.num_envs = sources.makers_of(source), source.num_envs
        self._copier: EnvCopier | None = None
        # Gives what the observation wrappers of the first training environment have gathered.
        self._statistics: Callable[[], list[Any]] = list
        self._found_info: set[str] = set()  # keys of `log_info` that any episode has had
        self._possible_copies, self._has_reached_limit = 0, False
        probe = self._own or self._new()
        self._first: Env | None = probe.unwrapped
        self.is_custom = not isinstance(source, str) and not _is_as_registered(probe)
        self._is_class, self.is_emulator = bool(own_class), wrappers.is_emulator(probe)
        name = probe.spec.id if probe.spec else type(probe.unwrapped).__name__
        # Stacking here instead of in the user's wrapper lets the replay keep each frame once.
        stack = wrappers.stack_size_of(probe)
        has_key = has_mask_key(getattr(probe, "observation_space", None))
        values.setdefault("action_masks", has_key or probe.has_wrapper_attr("action_masks"))
        stacks_again = values.get("version") == 1 and "frame_stack" in written
        values.setdefault("frame_stack", stack)
        self._unstack = bool(stack) and values["frame_stack"] == stack and not stacks_again
        values |= {"env": source if isinstance(source, str) else name, "obs_type": None}
        self.settings = settings = EnvSettings(**values)
        self._replaces_time_limit = bool(settings.max_episode_steps) and settings.version > 1
        self.spec = spec_of(
            self._unstacked(probe), settings.env, settings.frame_stack, settings.action_masks
        )
        self.frames_per_second = probe.metadata.get("render_fps") or 30
        self._frame_protocol = wrappers.frame_protocol(probe)
        self._warnings = wrappers.wrapper_warnings(probe)
        self._streams = RandomStreams(probe)
        self._release(probe)

    def __getstate__(self) -> dict[str, Any]:
        """Sends another process the means of making environments, and none of this one's."""
        if self._own:
            self.require_copies()
        return vars(self) | {"_own": None, "_first": None, "_statistics": list}

    def make(
        self,
        num_envs: int,
        rng: np.random.Generator,
        *,
        threads: int = 1,
        camera: Camera | None = None,
        window: bool = False,
        training: bool = False,
        workers: Workers = NO_WORKERS,
    ) -> BatchedEnv:
        statistics = None if training else self._statistics()
        opener = functools.partial(self._open, rng.spawn(num_envs), statistics)
        pool, log_info = open_pool(opener, num_envs, camera, workers), self.settings.log_info or ()
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(pool.close)
            backend = GymBackend(pool, self.spec, num_envs, rng, camera, log_info, self._found_info)
            batched = BatchedEnv(
                backend, self.spec, num_envs, clip_rewards=self.settings.clip_rewards
            )
            cleanup.pop_all()
        if training:
            self._statistics, self.is_free = backend.observation_statistics, False
            backend.on_close = functools.partial(self._end_training, backend)
        return batched

    def _open(
        self,
        streams: list[np.random.Generator],
        statistics: list[Any] | None,
        indices: Sequence[int],
        camera: Camera | None,
        cleanup: contextlib.ExitStack,
    ) -> list[GymSimulator]:
        """Makes simulators, perhaps in a worker. Those for training are given no `statistics`."""
        limit, log_info = self.settings.episode_limit, self.settings.log_info or ()
        envs: list[Env] = []
        simulators = []
        for index in indices:
            is_original, own_camera = statistics is None and not index, None if index else camera
            env = (is_original and self._own) or self._new(index, filmed=bool(own_camera))
            if any(env.unwrapped is other.unwrapped for other in envs):
                raise InputError(_SAME_ENV_TWICE)
            cleanup.callback(self._release, env)
            if not is_original:
                self._streams.separate(env, streams[index])
            wrappers.set_observation_statistics(env, statistics or [])
            if self._replaces_time_limit:
                cleanup.enter_context(wrappers.time_limit_lifted(env, limit))
            envs.append(env)
            simulators.append(
                GymSimulator(self._unstacked(env), self.spec, limit, log_info, own_camera)
            )
        return simulators

    def _end_training(self, backend: GymBackend) -> None:
        """Keeps the statistics, by which the trained policy may yet be evaluated."""
        self.is_free, self._statistics = True, list
        with contextlib.suppress(WorkerError):
            self._statistics = backend.observation_statistics().copy

    def describe(self) -> str:
        def shown(x: EnvSpec) -> str:
            return f"{len(x.states)} states" if x.states else f"{x.dtype} {x.shape}"

        inputs = self.spec.inputs.items()
        (_, first), *others = inputs
        seen = f"{first.kind} observations ({shown(first)})"
        if others or first.path:
            seen = f"observations of {', '.join(f'{name} ({shown(x)})' for name, x in inputs)}"
        masks = " with masks" if self.spec.has_mask else ""
        return f"{self.settings.env}: {seen}, {self.spec.actions}{masks}"

    def protocol(self) -> dict[str, Any]:
        settings = self.settings
        return {
            "env": settings.env,
            "custom_env": self.is_custom or self._is_class,
            "env_kwargs": without_secrets(self._arguments) or None,
            "wrapper": list(settings.wrapper or ()) or None,
            "action_masks": settings.action_masks,
            "frame_stack": settings.frame_stack,
            **self._frame_protocol,
            "max_episode_steps": settings.episode_limit,
            "replaces_time_limit": self._replaces_time_limit,
            "action_meanings": self.spec.actions.meanings(),
        }

    def can_copy(self, count: int = 2) -> bool:
        if self._possible_copies < count and not self._has_reached_limit:
            try:
                self.require_copies()
                with contextlib.ExitStack() as cleanup:
                    for index in range(count):
                        cleanup.callback(self._new(index).close)
                        self._possible_copies = max(self._possible_copies, index + 1)
            except Exception:  # noqa: BLE001 - whatever the user's environment raises
                self._has_reached_limit = True
        return count <= self._possible_copies and not (self._copier and self._copier.warning)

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

    def _new(self, index: int = 0, *, filmed: bool = False) -> Env:
        if self._own:
            self.require_copies()
        if self._copier:
            return self._copier.copy()
        if isinstance(source := self._sources[index % len(self._sources)], str):
            env = sources.make_registered(source, self._arguments, filmed)
        else:
            env = sources.make_with(source, self._arguments, filmed)
        if not isinstance(env, gym.Env):
            raise InputError(
                "env must be a name, a gymnasium.Env or a vector of them, or a function that makes "
                f"one, not {type(env).__name__}. To play several at once, set num_envs."
            )
        return sources.wrapped(env, self._wrappers)

    def _unstacked(self, env: Env) -> Env:
        return env.env if self._unstack and isinstance(env, gym.Wrapper) else env

    def _release(self, env: Env) -> None:
        if env is not self._own:
            env.close()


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
