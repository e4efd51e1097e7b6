"""Many games stepped as one, with stacked frames and whole-game scores."""

from typing import NamedTuple

import numpy as np

from kerasrl.envs.backend import Backend, Spaces
from kerasrl.errors import InputError, warn
from kerasrl.state import State


class Game(NamedTuple):
    """A finished game."""

    score: float  # unclipped, over all lives
    length: int  # in steps
    env_index: int
    step: int  # at which it ended, summed over all environments

    @property
    def level(self) -> float | None:
        """Its sticky-action probability, if that is drawn for each game."""
        return getattr(self, "_level", None)

    def on_level(self, level: float | None) -> "Game":
        if level is None:
            return self
        game = _GameOnLevel(*self)
        game._level = level
        return game

    def moved(self, **fields: int) -> "Game":
        """As `_replace`, which would drop the level."""
        return self._replace(**fields).on_level(self.level)


class _GameOnLevel(Game):
    """The level is no fifth field, since callbacks may unpack a game into four names."""

    _level: float


class Step(NamedTuple):
    """What followed one action in each environment. The three kinds of end never overlap."""

    observations: np.ndarray  # to act on next; a new game's where one ended
    last_observations: np.ndarray  # the same, but the ended game's last where one ended
    rewards: np.ndarray  # unclipped
    terminated: np.ndarray  # the game is over
    truncated: np.ndarray  # the game was cut off by a time limit
    life_lost: np.ndarray  # the game goes on with a life less
    games: list[Game]
    levels: np.ndarray | None = None  # of the games that the step was taken in

    @property
    def ended(self) -> np.ndarray:
        ended: np.ndarray = self.terminated | self.truncated
        return ended


class BatchedEnv:
    """`send` starts a step and `receive` ends it, so other work can run in between.

    Actions count from 0. A game's first stack repeats its first frame, as Gymnasium's does.
    An `opening_action` takes the place of each game's first action.
    """

    observations: np.ndarray
    _lives: np.ndarray
    _scores: np.ndarray
    _lengths: np.ndarray

    def __init__(
        self, backend: Backend, spaces: Spaces, num_envs: int, opening_action: int | None = None
    ) -> None:
        self._opening_action = opening_action
        self.backend, self.spaces, self.num_envs = backend, spaces, num_envs
        self.restarted = False  # whether `set_state` had to give up the games in progress
        self._steps = 0
        self._start_games()

    def step(self, actions: np.ndarray) -> Step:
        self.send(actions)
        return self.receive()

    def send(self, actions: np.ndarray) -> None:
        # The native emulator hangs for ever on an action out of range.
        limit = self.spaces.num_actions
        if actions.shape != (self.num_envs,) or actions.min() < 0 or actions.max() >= limit:
            raise ValueError(f"Expected {self.num_envs} actions in [0, {limit}), got {actions}.")
        if self._opening_action is not None:
            actions = np.where(self._lengths, actions, self._opening_action)
        self.backend.send(actions.astype(np.int64))

    def receive(self) -> Step:
        raw = self.backend.receive()
        truncated = raw.truncated & ~raw.terminated
        life_lost = ~(raw.terminated | truncated) & (raw.lives > 0) & (raw.lives < self._lives)
        self._lives = raw.lives
        self._scores += raw.rewards
        self._lengths += 1
        self._steps += self.num_envs

        if self.spaces.stack:
            stacks = np.concatenate([self.observations[:, 1:], raw.frames[:, None]], axis=1)
        else:
            stacks = raw.frames
        last_stacks = stacks.copy() if raw.last_frames else stacks
        games = []
        for index, last_frame in raw.last_frames.items():
            last_stacks[(index, -1) if self.spaces.stack else index] = last_frame
            stacks[index] = raw.frames[index]
            score, length = float(self._scores[index]), int(self._lengths[index])
            level = None if raw.levels is None else float(raw.levels[index])
            games.append(Game(score, length, index, self._steps).on_level(level))
            self._scores[index] = self._lengths[index] = 0
        self.observations = stacks
        ends = (raw.terminated, truncated, life_lost)
        return Step(stacks, last_stacks, raw.rewards, *ends, games, raw.levels)

    def get_state(self) -> State:
        return {
            "backend": self.backend.get_state(),
            "observations": self.observations,
            "lives": self._lives,
            "scores": self._scores,
            "lengths": self._lengths,
            "steps": self._steps,
        }

    def set_state(self, state: State) -> None:
        then, now = (f"{x.dtype} {x.shape[1:]}" for x in (state["observations"], self.observations))
        if then != now:
            raise InputError(
                f"Cannot resume the run: its observations were {then} and are now {now}. Pass the "
                "environment that it began with, or choose another save_dir."
            )
        self.observations, self._lives = state["observations"], state["lives"]
        self._scores, self._lengths, self._steps = state["scores"], state["lengths"], state["steps"]
        reached = self.backend.restore(state["backend"])
        expected = self.observations[:, -1] if self.spaces.stack else self.observations
        self.restarted = reached is not None and not np.array_equal(reached, expected)
        if self.restarted:
            warn(
                "The episodes in progress cannot be restored: the environment does not repeat "
                "itself from the same seed and actions, or its version has changed. Starting new "
                "episodes; the run will differ from one that was never stopped."
            )
            self._start_games()

    def close(self) -> None:
        self.backend.close()

    def _start_games(self) -> None:
        frames, self._lives = self.backend.reset()
        stack = self.spaces.stack
        self.observations = np.repeat(frames[:, None], stack, axis=1) if stack else frames
        self._scores = np.zeros(self.num_envs)
        self._lengths = np.zeros(self.num_envs, np.int64)
