"""Where a run's Gymnasium environments come from, and how many can be had at once.

An instance is the user's one system: it is handed out itself, and copied only if that is asked
for. A class, a function or an id makes as many as are needed.
"""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym

from kerasrl.envs.factory import Env
from kerasrl.envs.gym import sources
from kerasrl.envs.gym.copies import EnvCopier
from kerasrl.envs.gym.program_state import set_values, values_around
from kerasrl.envs.gym.wrappers import wrapper_chain
from kerasrl.errors import InputError
from kerasrl.seeding import GlobalStreams


class EnvSupply:
    """Makes or copies environments, with the user's arguments and wrappers.

    Attributes:
        instances: The environments that the user has made. They are never closed here.
        first: One to look at: the first instance, or a new one that `release` closes.
        makers: The classes and functions that it is made of.
        may_copy: Whether the user has asked for more than the instances.
    """

    def __init__(self, source: Any, arguments: Mapping[str, Any], wrappers: Sequence[Any]) -> None:
        is_vector = isinstance(source, gym.vector.VectorEnv)
        self._sources = sources.members_of(source) if is_vector else [source]
        if arguments and (is_vector or isinstance(source, gym.Env)):
            raise InputError(
                "env_kwargs are for making an environment, and this one is made already."
            )
        self._arguments, self._wrappers = arguments, wrappers
        self._copiers: list[EnvCopier] = []
        given = [x for x in self._sources if isinstance(x, gym.Env)]
        self.instances = [sources.wrapped(env, wrappers) for env in given]
        self.first = self.instances[0] if given else self._made(0, False, 0)
        self.makers = [*map(type, wrapper_chain(self.first)), *filter(callable, self._sources)]
        if callable(source) and not given and not isinstance(source, type):
            self._notice_a_constant_function()
        self.may_copy = not self.instances
        self._possible, self._has_reached_limit = 0, False

    def __getstate__(self) -> dict[str, Any]:
        """Sends another process the means of making environments, and none of this one's."""
        state = {"instances": [], "first": None, "makers": [], "_copiers": self.copiers()}
        sent: dict[str, Any] = state | ({"_sources": []} if self.instances else {})
        return vars(self) | sent | {"_values": values_around(self.makers)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        set_values(state.pop("_values"))
        vars(self).update(state)

    def new(self, index: int = 0, *, filmed: bool = False, seed: int = 0) -> Env:
        """Returns an environment for the place `index`. `seed` is for its constructor."""
        if copiers := self.copiers():
            return copiers[index % len(copiers)].copy()
        return self._made(index, filmed, seed)

    def copiers(self) -> list[EnvCopier]:
        self._copiers = self._copiers or list(map(EnvCopier, self.instances))
        return self._copiers

    def can_make(self, count: int) -> bool:
        """Returns whether so many new ones may exist at once, which a licence can prevent."""
        if self.may_copy and self._possible < count and not self._has_reached_limit:
            try:
                with contextlib.ExitStack() as cleanup:
                    for index in range(count):
                        cleanup.callback(self.new(index).close)
                        self._possible = max(self._possible, index + 1)
            except Exception:  # noqa: BLE001 - whatever the user's environment raises
                self._has_reached_limit = True
        return count <= self._possible

    def release(self, env: Env) -> None:
        if not any(env is instance for instance in self.instances):
            env.close()

    def _notice_a_constant_function(self) -> None:
        """A function such as `lambda: env` hands over an instance."""
        with contextlib.suppress(Exception):  # only one may be able to exist
            if (second := self._made(0, False, 0)).unwrapped is self.first.unwrapped:
                self.instances = [self.first]
            else:
                second.close()

    def _made(self, index: int, filmed: bool, seed: int) -> Env:
        with GlobalStreams(seed):
            if isinstance(source := self._sources[index % len(self._sources)], str):
                env = sources.make_registered(source, self._arguments, filmed)
            else:
                env = sources.make_with(source, self._arguments, filmed)
            if not isinstance(env, gym.Env):
                raise InputError(
                    "env must be a name, a gymnasium.Env or a vector of them, or a function that "
                    f"makes one, not {type(env).__name__}. To play several at once, set num_envs."
                )
            return sources.wrapped(env, self._wrappers)
