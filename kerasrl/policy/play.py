"""Whole games, played to judge a policy."""

import contextlib
import dataclasses
import statistics
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from kerasrl.console import format_score, heartbeat
from kerasrl.envs.batched import BatchedEnv, Game

if TYPE_CHECKING:
    from kerasrl.envs.task import Task
    from kerasrl.policy.policy import Policy

MAX_ENVS = 16

Outputs = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The scores of whole games, played after `step` steps of training.

    With levels, `scores` are from training levels and `held_out_scores` from the others.
    """

    step: int
    scores: list[float]
    held_out_scores: list[float] | None = None

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)

    @property
    def median(self) -> float:
        return statistics.median(self.scores)

    @property
    def stdev(self) -> float:
        """The sample standard deviation; 0 for one game."""
        return statistics.stdev(self.scores) if len(self.scores) > 1 else 0.0

    @property
    def held_out(self) -> "Evaluation | None":
        return Evaluation(self.step, self.held_out_scores) if self.held_out_scores else None

    @property
    def gap(self) -> float | None:
        """How much better the mean is on training levels than on held-out ones."""
        return self.mean - self.held_out.mean if self.held_out else None

    def figures(self) -> dict[str, float]:
        figures = {"mean": self.mean, "median": self.median, "stdev": self.stdev}
        if self.held_out and self.gap is not None:
            figures |= {f"held_out_{name}": x for name, x in self.held_out.figures().items()}
            figures["gap"] = self.gap
        return figures

    def __str__(self) -> str:
        text = ", ".join(
            f"{name} {format_score(getattr(self, name), 2)}" for name in ("mean", "median", "stdev")
        )
        if self.held_out and self.gap is not None:
            return f"{text}; held-out levels: {self.held_out}; gap {format_score(self.gap, 2)}"
        return text


@dataclasses.dataclass
class Tally:
    """How far an evaluation has come."""

    episodes: int
    finished: int = 0
    steps: int = 0

    def describe(self) -> str:
        return f"Evaluating: {self.finished:,} of {self.episodes:,} games, {self.steps:,} steps"


def play_each_set(
    policy: "Policy",
    task: "Task",
    episodes: int,
    rng: np.random.Generator,
    threads: int,
    *,
    quiet: bool = False,
    **how: Any,
) -> list[list[Game]] | None:
    """New games of `task`, then as many on its held-out levels if it has any. See `play`."""
    tasks = list(filter(None, (task, task.held_out())))
    tally, sets = Tally(episodes * len(tasks)), []
    with heartbeat(tally.describe, quiet=quiet):
        for each in tasks:
            with contextlib.closing(each.make(envs_for(episodes), rng, threads=threads)) as envs:
                if not (games := play(policy, envs, episodes, rng, tally=tally, **how)):
                    return None
            sets.append(games)
    return sets


def evaluation_of(step: int, sets: list[list[Game]]) -> Evaluation:
    return Evaluation(step, *([game.score for game in games] for games in sets))


def envs_for(episodes: int) -> int:
    """As many environments as share the games about evenly."""
    rounds = -(-episodes // MAX_ENVS)
    return -(-episodes // rounds)


def play(
    policy: "Policy",
    envs: BatchedEnv,
    episodes: int,
    rng: np.random.Generator,
    *,
    epsilon: float,
    sample: bool,
    go_on: Callable[[Outputs], bool] = lambda outputs: True,
    tally: Tally | None = None,
) -> list[Game] | None:
    """`episodes` games, or None if `go_on`, which sees each decision's outputs, says to stop.

    Each environment has its share of the games beforehand. Taking the first to finish would
    favour short ones.
    """
    count, tally = envs.num_envs, tally or Tally(episodes)
    shares = [len(range(index, episodes, count)) for index in range(count)]
    games: list[list[Game]] = [[] for _ in shares]
    state = None
    while any(len(played) < share for played, share in zip(games, shares, strict=True)):
        outputs = policy.predict(envs.observations, state)
        if not go_on(outputs):
            return None
        if sample:
            actions = sample_actions(outputs["logits"], rng)
        else:
            actions = outputs["action"] - envs.spaces.first_action
        step = envs.step(epsilon_greedy(actions, epsilon, envs.spaces.num_actions, rng))
        if "state" in outputs:
            state = outputs["state"] * ~step.ended[:, None]
        for game in step.games:
            if len(games[game.env_index]) < shares[game.env_index]:
                games[game.env_index].append(game)
                tally.finished += 1
        tally.steps += count
    return [game for played in games for game in played]


def epsilon_greedy(
    actions: np.ndarray, epsilon: float, num_actions: int, rng: np.random.Generator
) -> np.ndarray:
    explores = rng.random(len(actions)) < epsilon
    return np.where(explores, rng.integers(num_actions, size=len(actions)), actions)


def sample_actions(logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A draw from each row's softmax, by the Gumbel-max trick."""
    actions: np.ndarray = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return actions
