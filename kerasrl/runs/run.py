"""A run: what happens between the steps of a learning loop."""

import contextlib
import signal
import time
from collections.abc import Iterable, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Self

from kerasrl.compute.devices import device_name
from kerasrl.compute.startup import threads_in_use
from kerasrl.console import heartbeat, say
from kerasrl.envs.batched import BatchedEnv, Game
from kerasrl.envs.task import Task
from kerasrl.errors import InputError, TrainingError, warn
from kerasrl.policy.play import envs_for
from kerasrl.runs import evaluator
from kerasrl.runs.config import RunConfig
from kerasrl.runs.display import Display
from kerasrl.runs.progress import Callback, Consumer, Progress, StoppingCriterion
from kerasrl.runs.signals import StopSignals, stop_for
from kerasrl.runs.status import Status
from kerasrl.runs.store import Store
from kerasrl.schedules import periods_between
from kerasrl.seeding import generator
from kerasrl.state import State, Stateful

if TYPE_CHECKING:
    import keras

    from kerasrl.policy.policy import Policy

# The emulator holds Python's lock while it loads, so a heartbeat cannot tell of a long start.
GAMES_THAT_START_SLOWLY = 17


class Run:
    """A loop calls `start`, then `report` after each round while `continues()`.

    Evaluation, checkpoints and stopping all happen inside `continues`, where no step is in flight.
    Leaving the `with` block without an error ends the run and saves it.
    """

    progress: Progress

    # What the user passed, if anything. The optimizer is given by its config.
    own_torso: "keras.Model | None" = None
    own_optimizer: State | None = None

    def __init__(
        self,
        config: RunConfig,
        task: Task,
        callbacks: Sequence[Callback] = (),
        stopping_criterion: StoppingCriterion | None = None,
    ) -> None:
        self.config, self.task = config, task
        self._callbacks, self._stopping_criterion = callbacks, stopping_criterion
        self._store = Store(config, task, config.save_dir) if config.save_dir else None
        self._signals = StopSignals()
        self._loaded: State | None = None
        self._parts: dict[str, Stateful] = {}
        self._consumers: dict[str, Consumer] = {}
        self._saved_step, self._is_saved, self._has_news = 0, False, False
        self._open_consumers: list[Consumer] = []
        self._cleanup = contextlib.ExitStack()
        if self._store:
            try:
                with self.waiting("Reading the checkpoint"):
                    self._loaded = self._store.load()
            except BaseException:
                self._store.close(wait=False)
                raise

    @property
    def step(self) -> int:
        return self.progress.step

    def __enter__(self) -> Self:
        return self

    def make_envs(self) -> BatchedEnv:
        count = self.config.num_envs
        if self.task.rom and count >= GAMES_THAT_START_SLOWLY:
            self.say(f"Loading {count} games")
        with self.waiting(f"Starting {count} environments"):
            envs = self.task.make(
                count,
                generator(self.config.seed, "environments"),
                threads=self.config.threads or 1,
                camera=self._store.camera if self._store else None,
                training=True,
            )
        self._cleanup.callback(envs.close)
        return envs

    def saved_state(self, part: str) -> State | None:
        """Before `start`: what the checkpoint, if there is one, holds for a part."""
        return self._loaded[part] if self._loaded else None

    def start(self, policy: "Policy", **parts: Stateful) -> None:
        """Put `parts` back as the checkpoint has them, or else save them as they are."""
        self.progress = Progress(policy, self.config.num_steps)
        self._consumers = self._store.consumers() if self._store else {}
        self._parts = {"progress": self.progress, **self._consumers, **parts}
        loaded, self._loaded = self._loaded, None
        self._rehearse(loaded)
        self._announce()
        if loaded:
            with self.waiting("Restoring the episodes in progress"):
                for name, part in self._parts.items():
                    if name in loaded or name != "user_parts":  # release 0.1.0 did not store it
                        part.set_state(loaded[name])
        self._saved_step, self._is_saved = self.step, loaded is not None
        self._resumed_step = self.step if loaded else None
        self._signals.hold()
        if self._store:
            self._store.begin(self.step)
            self._save(must_succeed=False)
        # These two have no state, and may come or go when a run is resumed.
        if self._store and self.config.wandb_project:
            self._consumers["tracker"] = self._store.tracker()
        if not self.config.quiet:
            self._consumers["display"] = Display(self.config.shown)
        self._clock_zero = time.monotonic() - self.progress.seconds
        for consumer in self._consumers.values():
            consumer.on_start(self.progress)
            self._open_consumers.append(consumer)

    def report(self, steps: int, games: Iterable[Game], metrics: dict[str, float]) -> None:
        progress = self.progress
        progress.step += steps
        progress.seconds = time.monotonic() - self._clock_zero
        progress.games = list(games)
        progress.episodes += len(progress.games)
        progress.recent_scores.extend(game.score for game in progress.games)
        progress.metrics.update(metrics)
        self._is_saved, self._has_news = False, True
        for consumer in self._consumers.values():
            consumer.on_report(progress, metrics)

    def continues(self) -> bool:
        self._evaluate(last=self.step >= self.config.num_steps)
        if self._has_news:
            self._has_news = False
            for callback in self._callbacks:
                callback(self.progress)
        if self._signals.received or self.step >= self.config.num_steps:
            return False
        if self._stopping_criterion and self._stopping_criterion(self.progress):
            return False
        if periods_between(self._saved_step, self.step, self.config.save_freq):
            self._save(must_succeed=False)
        return True

    def say(self, message: str) -> None:
        if not self.config.quiet:
            say(message)

    def waiting(self, activity: str) -> contextlib.AbstractContextManager[None]:
        """Says every few seconds what the run is doing, if the block takes that long."""
        return heartbeat(lambda: f"{activity}...", quiet=self.config.quiet)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._cleanup:
            self._cleanup.callback(self._signals.release)
            try:
                if not error:
                    self._finish()
            except BaseException as failure:
                self._close_side_jobs(failure)
                raise
            self._close_side_jobs(error)
        if not error and self._signals.received:
            saved = (
                f" and saved. To resume, use --save-dir {self._store.folder}" if self._store else ""
            )
            self.say(f"Stopped at step {self.step:,}{saved}")
            stop_for(self._signals.received)

    def _finish(self) -> None:
        """Saves the checkpoint and the models before any side job can hold them up."""
        try:
            self._evaluate(last=True)
            self._is_finished = not self._signals.received
            self._save(must_succeed=True)
        except TrainingError:
            with contextlib.suppress(TrainingError):  # a model may fit where a checkpoint does not
                self._save_policy()
            raise
        self._save_policy()
        if self._is_finished and self._store and self.step == self._resumed_step:
            warn(
                f"The run in {self._store.folder} is finished, at step {self.step:,}, so nothing "
                "was trained. Raise num_steps to extend it, or choose another save_dir."
            )

    def _save_policy(self) -> None:
        if self._store:
            self._store.save_policy(self.progress.policy)

    def _close_side_jobs(self, error: BaseException | None) -> None:
        try:
            for consumer in reversed(self._open_consumers):
                consumer.close(self.progress, _exit_status(error, self._signals.received))
            if self._store and not error:
                self._store.end(Status(self._is_finished, self.step))
        finally:
            if self._store:
                with self.waiting("Uploading the run"):
                    self._store.close(wait=not error)

    def _rehearse(self, loaded: State | None) -> None:
        """Tries now what would otherwise fail only after training."""
        from kerasrl.networks.inputs import example_observations
        from kerasrl.policy.rehearsal import rehearse_saving
        from kerasrl.runs.user_parts import UserParts

        if self.config.eval_freq:
            with self.waiting("Trying the environments for evaluation"):
                self.task.rehearse(envs_for(self.config.eval_episodes))
        if self.own_torso:
            examples = example_observations(self.task.spaces)
            rehearse_saving(self.progress.policy, examples, will_be_saved=bool(self._store))
        if self._store:
            user_parts = UserParts(self.task.spaces, self.own_torso, self.own_optimizer)
            self._parts["user_parts"] = user_parts
            if loaded and "user_parts" in loaded:
                user_parts.require_same_description(loaded["user_parts"])
        for warning in self.task.warnings():
            warn(warning)

    def _evaluate(self, *, last: bool) -> None:
        if self._signals.received or not evaluator.is_due(self.config, self.progress, last=last):
            return
        progress = self.progress
        try:
            result = evaluator.evaluate(
                self.config, self.task, progress, lambda: bool(self._signals.received)
            )
        except Exception:
            self._save(must_succeed=False)  # training itself is sound up to here
            raise
        if result:
            progress.evaluation, progress.seconds = result, time.monotonic() - self._clock_zero
            self._is_saved = False
            for consumer in self._consumers.values():
                consumer.on_evaluation(progress, result)

    def _save(self, *, must_succeed: bool) -> None:
        if self._store and not self._is_saved:
            state = {name: part.get_state() for name, part in self._parts.items()}
            self._is_saved = self._store.save(self.step, state, must_succeed=must_succeed)
        self._saved_step = self.step

    def _announce(self) -> None:
        config, threads = self.config, threads_in_use()
        clipping = "clipped" if config.clip_rewards else "unclipped"
        lives = (
            "; a lost life ends the return"
            if self.task.rom and config.terminal_on_life_loss
            else ""
        )
        self.say(self.task.describe())
        self.say(
            f"{config.agent.upper()}: {self.progress.policy.model.count_params():,} parameters, "
            f"{clipping} rewards{lives}; {config.num_steps:,} steps, {config.num_envs} at a time, "
            f"seed {config.seed}, {device_name()}{f', threads {threads}' if threads else ''}"
        )
        if not self._store:
            return
        if not (manifest := self._store.checkpoints.resumed_from):
            self.say(f"Saving to {self._store.folder}")
            return
        before = manifest["settings"]
        self.say(f"Resuming {self._store.folder} from step {manifest['step']:,}")
        if before["num_steps"] != config.num_steps:
            self.say(
                f"The run now ends at step {config.num_steps:,}, not {before['num_steps']:,}. "
                "Schedules written in percent stretch to the new length, so their values may jump "
                "back; schedules written in steps do not move."
            )
        if before["threads"] != config.threads:
            warn(
                f"The run had {before['threads']} threads and now has {config.threads}, so its "
                "rounding may differ from here on."
            )


def _exit_status(error: BaseException | None, signal_received: int | None) -> int:
    if isinstance(error, KeyboardInterrupt):
        return 128 + signal.SIGINT
    if error:
        return 2 if isinstance(error, InputError) else 1
    return 128 + signal_received if signal_received else 0
