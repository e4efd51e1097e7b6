"""What a run reports, and the interface of those who consume it."""

import collections
import dataclasses
import statistics
from collections.abc import Callable
from typing import TYPE_CHECKING

from kerasrl.envs.batched import Game
from kerasrl.policy.play import Evaluation
from kerasrl.state import State

if TYPE_CHECKING:
    from kerasrl.policy.policy import Policy

RECENT_GAMES = 100


@dataclasses.dataclass
class Progress:
    """A run so far, as callbacks and the stopping criterion see it. It is updated in place.

    Attributes:
        policy: The policy being trained.
        num_steps: The steps that the run is to take.
        step: The steps taken, over all environments.
        seconds: Time spent training, over all resumptions.
        episodes: The games finished.
        games: The games that ended since the last call, each with `score`, `length` and `step`.
        recent_scores: The last 100 games' scores.
        metrics: The latest value of each training metric, such as `loss`.
        evaluation: The latest evaluation, with `step`, `scores`, `mean`, `median` and `stdev`.
    """

    policy: "Policy"
    num_steps: int
    step: int = 0
    seconds: float = 0.0
    episodes: int = 0
    games: list[Game] = dataclasses.field(default_factory=list)
    recent_scores: collections.deque[float] = dataclasses.field(
        default_factory=lambda: collections.deque(maxlen=RECENT_GAMES)
    )
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    evaluation: Evaluation | None = None

    @property
    def mean_score(self) -> float:
        """Of the last 100 games; NaN, which no comparison passes, before the first ends."""
        return statistics.fmean(self.recent_scores) if self.recent_scores else float("nan")

    def get_state(self) -> State:
        return {
            "step": self.step,
            "seconds": self.seconds,
            "episodes": self.episodes,
            "recent_scores": list(self.recent_scores),
            "metrics": self.metrics,
            "evaluation": dataclasses.asdict(self.evaluation) if self.evaluation else None,
        }

    def set_state(self, state: State) -> None:
        self.step, self.seconds, self.episodes = state["step"], state["seconds"], state["episodes"]
        self.recent_scores = collections.deque(state["recent_scores"], RECENT_GAMES)
        self.metrics = state["metrics"]
        self.evaluation = Evaluation(**state["evaluation"]) if state["evaluation"] else None


Callback = Callable[[Progress], object]
StoppingCriterion = Callable[[Progress], bool]


class Consumer:
    """Does something with a run's reports. Its state, if it has any, goes into checkpoints."""

    def on_start(self, progress: Progress) -> None:
        """Called once, after any state has been restored."""

    def on_report(self, progress: Progress, metrics: dict[str, float]) -> None:
        """`metrics` holds only what was measured since the last report."""

    def on_evaluation(self, progress: Progress, evaluation: Evaluation) -> None: ...

    def close(self, progress: Progress, exit_status: int) -> None:
        """Called however the run ends, after it has been saved."""

    def get_state(self) -> State:
        return {}

    def set_state(self, state: State) -> None: ...
