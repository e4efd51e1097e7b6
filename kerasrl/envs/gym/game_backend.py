"""Steps games from one turn of the agent's seat to its next, with opponents moving in between."""

import math
import zlib
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from kerasrl.core.errors import TrainingError
from kerasrl.core.state import State
from kerasrl.envs.batched import BackendStep
from kerasrl.envs.gym.backend import GymBackend
from kerasrl.envs.gym.game_table import TURN, Turn
from kerasrl.envs.gym.simulator import GymSimulator
from kerasrl.envs.stepping import call

RANDOM, ITSELF = -2, -1  # two kinds of opponent; any others count from 0
# Two players are a team if their rewards, move by move, have this cosine.
TEAM_COSINE = 0.9
MOST_DEALS = 1_000  # in a row that end before the seat's first turn


class Opponents(Protocol):
    """Whoever takes the other seats.

    Attributes:
        teams: For each player, the first player of its team.
    """

    teams: list[int]

    def random_moves(self, made: int) -> float:
        """Returns the chance that a move is random, given how many its game has had."""

    def draw(self, rng: np.random.Generator) -> int:
        """Returns the opponent for a new game."""

    def act(
        self, opponent: int, frames: np.ndarray, rows: list[int], rng: np.random.Generator
    ) -> np.ndarray:
        """Returns its actions for these rows of all the games' frames."""


class GameSimulator(GymSimulator):
    """Its notes are the `Turn`, and then those of a `GymSimulator`."""

    def __init__(self, env: Any, spec: Any, max_episode_steps: int, *others: Any) -> None:
        super().__init__(env, spec, math.inf, *others)
        env.unwrapped.move_limit = max_episode_steps

    def start(self, seed: int) -> tuple[np.ndarray, int, Any]:
        return *super().start(seed)[:2], (self._info[TURN], None)

    def play(self, action: Any) -> tuple[np.ndarray, float, bool, bool, int, Any]:
        *step, note = super().play(action)
        return *step, (self._info[TURN], note)  # type: ignore[return-value]


class GameBackend(GymBackend):
    """Each game gives the agent the next seat. Its teammates are played by the agent itself.

    Every player's moves are logged, so a game in progress is restored without its opponents.

    Attributes:
        opponents: Until it is set, the other seats play at random.
    """

    def __init__(self, *arguments: Any, players: int, opponents: Opponents | None) -> None:
        super().__init__(*arguments)
        self.opponents, self._players = opponents, players
        self._seats = np.arange(self._num_envs) % players  # of each environment's next game
        self._against = np.full(self._num_envs, RANDOM)
        self._products = np.zeros((players, players))  # of two players' rewards, summed
        self._frames = np.zeros((self._num_envs, *self._spec.frame_shape), self._spec.dtype)

    def teams_seen(self) -> list[int]:
        """Returns for each player the first who has so far been paid as it has."""
        sizes = np.sqrt(np.diag(self._products))
        is_alike = self._products > TEAM_COSINE * np.outer(sizes, sizes)
        return list((is_alike | np.eye(self._players, dtype=bool)).argmax(axis=1).tolist())

    def reset(self) -> tuple[np.ndarray, np.ndarray]:
        self._frames = np.zeros((self._num_envs, *self._spec.frame_shape), self._spec.dtype)
        self._deal(range(self._num_envs))
        return self._frames.copy(), np.zeros(self._num_envs, np.int32)

    def send(self, actions: np.ndarray) -> None:
        self._actions = actions

    def receive(self) -> BackendStep:
        rewards, ended = self._play(dict(enumerate(self._actions)))
        ends = np.zeros((2, self._num_envs), bool)
        last_frames, turns, notes = {}, {}, {}
        for index in sorted(ended):
            last_frames[index], _, *ends[:, index], _, (turns[index], notes[index]) = ended[index]
        outcomes = {index: self._outcome(turn) for index, turn in turns.items()}
        if self.between_episodes and 0 in ended:
            self.between_episodes()
        self._deal(sorted(ended))
        lives = np.zeros(self._num_envs, np.int32)
        step = BackendStep(self._frames.copy(), rewards, ends[0], ends[1], lives, last_frames)
        scores = {index: float(turn.totals[turn.seat]) for index, turn in turns.items()}
        return self._with_notes(step, notes)._replace(scores=scores, outcomes=outcomes)

    def get_state(self) -> State:
        own = {"seats": self._seats, "against": self._against, "products": self._products}
        return super().get_state() | own

    def restore(self, state: State) -> np.ndarray:
        self._seats, self._against = state["seats"], state["against"]
        self._products = state["products"]
        return super().restore(state).copy()

    def _deal(self, indices: Iterable[int]) -> None:
        """Starts new games, and plays each up to the agent's first move."""
        for _ in range(MOST_DEALS):
            seeds = {index: self._next_seed(index) for index in indices}
            if not seeds:
                return
            if self._camera and 0 in seeds and self._action_log.actions[0]:
                self._camera.cut()
            rows, turns = call(self.pool, "start", {k: (x,) for k, x in seeds.items()}), {}
            for (index, seed), (frame, _, (turn, _)) in zip(seeds.items(), rows, strict=True):
                self._action_log.begin(index, seed)
                self._frames[index], self._checksums[index], turns[index] = frame, [], turn
                self._against[index] = self.opponents.draw(self._rng) if self.opponents else RANDOM
            indices = sorted(self._play(self._others_moves(turns, True), True)[1])
        raise TrainingError(f"In {MOST_DEALS:,} games, the agent's seat never had a turn.")

    def _next_seed(self, index: int) -> int:
        seat, self._seats[index] = self._seats[index], (self._seats[index] + 1) % self._players
        return int(self._rng.integers(2**31 // self._players) * self._players + seat)

    def _play(
        self, moves: dict[int, np.ndarray], is_opening: bool = False
    ) -> tuple[np.ndarray, dict[int, Any]]:
        """Makes these moves and the others' answers. Returns the rewards, and any last steps."""
        rewards, ended = np.zeros(self._num_envs), {}
        while moves:
            rows, turns = call(self.pool, "play", {k: (x,) for k, x in moves.items()}), {}
            for (index, action), row in zip(moves.items(), rows, strict=True):
                frame, reward, terminated, truncated, _, (turn, _) = row
                self._action_log.actions[index].append(action.tolist())
                self._checksums[index].append(zlib.crc32(self._frames[index].tobytes()))
                self._frames[index] = frame
                rewards[index] += reward
                self._products += np.outer(turn.rewards, turn.rewards)
                if terminated or truncated:
                    ended[index] = row
                else:
                    turns[index] = turn
            moves = self._others_moves(turns, is_opening)
        return rewards, ended

    def _others_moves(self, turns: dict[int, Turn], is_opening: bool) -> dict[int, np.ndarray]:
        """Returns the move in each game in which it is not the agent's to make.

        The seat's own opening is as random as the others'. Else the policy, as an opponent, would
        meet positions in which it has never played, and leave mistakes there unpunished.
        """
        teams, games_of, moves = self._teams, dict[int, list[int]](), dict[int, np.ndarray]()
        for index, (seat, player, *_) in turns.items():
            made = len(self._action_log.actions[index])
            chance = self.opponents.random_moves(made) if self.opponents else 0.0
            if (is_opening or player != seat) and self._rng.random() < chance:
                games_of.setdefault(RANDOM, []).append(index)
            elif player != seat:
                opponent = ITSELF if teams[player] == teams[seat] else int(self._against[index])
                games_of.setdefault(opponent, []).append(index)
        for opponent, rows in games_of.items():
            if self.opponents and opponent != RANDOM:
                actions = self.opponents.act(opponent, self._frames, rows, self._rng)
            else:
                actions = self._spec.random_actions(self._frames[rows], self._rng)
            moves |= zip(rows, actions.astype(self._spec.actions.dtype), strict=True)
        return dict(sorted(moves.items()))

    @property
    def _teams(self) -> list[int]:
        teams = self.opponents.teams if self.opponents else []
        return teams if len(teams) == self._players else list(range(self._players))

    def _outcome(self, turn: Turn) -> int | None:
        """Returns 1 for a win, 0 for a draw and -1 for a loss; None if all play together."""
        rivals = turn.totals[np.not_equal(self._teams, self._teams[turn.seat])]
        return int(np.sign(turn.totals[turn.seat] - rivals.max())) if len(rivals) else None
