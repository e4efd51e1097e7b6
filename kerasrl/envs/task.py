"""A task: an environment and its protocol, from which batches of games are made."""

import abc
import copy
import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from kerasrl.envs.backend import FRAME_SKIP, Camera, Spaces
from kerasrl.envs.batched import BatchedEnv
from kerasrl.envs.config import EnvConfig
from kerasrl.envs.console import Consoles, load_console
from kerasrl.envs.generic import Env, GymEnvs, spaces_of
from kerasrl.envs.names import GameName, all_roms, find_game, title_of
from kerasrl.envs.native import NativeAtari
from kerasrl.errors import InputError, did_you_mean

EnvSource = str | Env | Callable[[], Env]


class Task(abc.ABC):
    config: EnvConfig
    spaces: Spaces
    rom: str | None = None
    pictures_per_second: float

    @abc.abstractmethod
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
        """New games, seeded from `rng`.

        `window` shows an Atari game on screen. Only `training` may use the user's own instance.
        """

    @abc.abstractmethod
    def describe(self) -> str:
        """The protocol, in a line."""

    @abc.abstractmethod
    def protocol(self) -> dict[str, Any]:
        """How to build the environment again, for `policy.json`."""

    def require_copies(self) -> None:  # noqa: B027 - most tasks can always be copied
        """Refuse now if only one instance of the environment can exist."""

    def require_pictures(self) -> None:  # noqa: B027 - Atari can always be filmed
        """Refuse now if the environment cannot be filmed."""


def open_task(config: EnvConfig, source: Env | Callable[[], Env] | None = None) -> Task:
    """The task that `source`, or else `config.env`, stands for.

    The settings of `config` that depend on the environment are filled in.
    """
    if source is None and (game := find_game(config.env)):
        return AtariTask(game, config)
    return GymTask(source, config)


class AtariTask(Task):
    rom: str
    pictures_per_second = 60

    def __init__(self, game: GameName, config: EnvConfig) -> None:
        if game.ram and config.obs_type == "pixels":
            raise InputError(f"{config.env} names the RAM, but --obs-type is pixels. Drop one.")
        config.env = title_of(game.rom)
        config.obs_type = "ram" if game.ram else config.obs_type or "pixels"
        if config.sticky_actions is None:
            config.sticky_actions = game.sticky_actions
        stack = config.frame_stack = config.frame_stack or (1 if config.obs_type == "ram" else 4)
        self.config, self.rom = config, game.rom
        buttons = load_console(game.rom).getMinimalActionSet()
        self._action_meanings = [button.name for button in buttons]
        if config.obs_type == "ram":
            self.spaces = Spaces("vector", (128,), "uint8", len(buttons), stack if stack > 1 else 0)
        else:
            self.spaces = Spaces("image", (config.screen_size,) * 2, "uint8", len(buttons), stack)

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
        if self.config.obs_type == "pixels" and camera is None and not window:
            native = NativeAtari(self.rom, self.config, num_envs, rng, threads)
            return BatchedEnv(native, self.spaces, num_envs)
        consoles = Consoles(self.rom, self.config, self.spaces, num_envs, rng, camera, window)
        return BatchedEnv(consoles, self.spaces, num_envs)

    def describe(self) -> str:
        c = self.config
        seen = "RAM" if c.obs_type == "ram" else f"{c.screen_size}x{c.screen_size} grey pixels"
        sticky = f"sticky actions {c.sticky_actions:g}" if c.sticky_actions else "no sticky actions"
        fire = "FIRE at the start, " if c.fire_reset and "FIRE" in self._action_meanings else ""
        return (
            f"{c.env}: {seen}, stack {c.frame_stack}, frame skip {FRAME_SKIP}, {sticky}, "
            f"up to {c.noop_max} no-ops, {fire}{self.spaces.num_actions} actions, "
            f"at most {c.max_episode_steps * FRAME_SKIP:,} frames a game"
        )

    def protocol(self) -> dict[str, Any]:
        settings = {f.name: getattr(self.config, f.name) for f in dataclasses.fields(EnvConfig)}
        return settings | {
            "env": f"ALE/{self.config.env}-v5",
            "screen_size": self.config.screen_size if self.config.obs_type == "pixels" else None,
            "frame_skip": FRAME_SKIP,
            "action_meanings": self._action_meanings,
        }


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
