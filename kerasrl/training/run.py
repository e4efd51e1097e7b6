"""A run: what an agent builds its parts from, and what happens between the steps of its loop."""

import contextlib
import copy
import pkgutil
import time
from collections.abc import Iterable, Mapping, Sequence
from types import TracebackType
from typing import Any, Self

import keras
import numpy as np

from kerasrl.checkpoints.legacy import upgraded_state
from kerasrl.checkpoints.manager import CheckpointManager
from kerasrl.config.network import Initialization
from kerasrl.config.settings import settings_of
from kerasrl.config.stored import differences
from kerasrl.console import heartbeat, say
from kerasrl.envs.batched import BatchedEnv, Episode
from kerasrl.envs.stepping import SimulatorBackend
from kerasrl.errors import DivergedError, InputError, TrainingError, warn
from kerasrl.loggers.base import Logger
from kerasrl.loggers.console import ConsoleLogger
from kerasrl.loggers.notebook import NotebookLogger, is_in_notebook
from kerasrl.networks.builder import NetworkBuilder
from kerasrl.networks.inputs import example_observations
from kerasrl.networks.own_torso import refuse_float16, warn_of_training_mode
from kerasrl.networks.scaler import scaler_for
from kerasrl.networks.transfer import copy_weights
from kerasrl.policy.play import envs_for
from kerasrl.policy.policy import Policy, policy_info
from kerasrl.replay.uniform import ReplayBuffer
from kerasrl.runs.progress import FIRST_EPISODES, Callback, Progress, StoppingCriterion
from kerasrl.runs.status import Status
from kerasrl.schedules import periods_between
from kerasrl.seeding import generator
from kerasrl.signals import StopSignals, exception_for, exit_status
from kerasrl.state import State, restore, state_of
from kerasrl.training.announcement import announcement
from kerasrl.training.checks import require_finite
from kerasrl.training.evaluation import evaluate, is_evaluation_due, warn_if_no_better_than_random
from kerasrl.training.fine_tuning import NETWORK_SETTINGS, model_of
from kerasrl.training.fingerprint import Fingerprint
from kerasrl.training.parts import build_part
from kerasrl.training.request import Experiment
from kerasrl.training.store import Store

# The emulator holds Python's lock while it loads, so a heartbeat cannot tell of a long start.
GAMES_THAT_START_SLOWLY = 17
INIT_FROM_STEPS = 100_000
SCALED_BY = 2048  # observations of a replay


class Run:
    """What an agent's `train` function is given.

    The function builds its parts, calls `start`, and then calls `report` after each round of steps
    while `continues()`. Evaluation, checkpoints and stopping all happen inside `continues`, when
    no step is under way, which is why a run resumes exactly.

    Attributes:
        settings: The frozen settings.
        spec: The shapes and types of the environment's observations and actions.
        scaler: Fits the networks' inputs and values to the task, between the loop's rounds.
        progress: How far the run has come. It exists from `start` on.
    """

    progress: Progress

    def __init__(
        self,
        experiment: Experiment,
        checkpoints: CheckpointManager | None = None,
        callbacks: Sequence[Callback] = (),
        stopping_criterion: StoppingCriterion | None = None,
    ) -> None:
        self._experiment, self.settings = experiment, experiment.settings
        self.env_factory, self.spec = experiment.env_factory, experiment.env_factory.spec
        self._callbacks, self._stopping_criterion = callbacks, stopping_criterion
        self._store = Store(experiment, checkpoints) if checkpoints else None
        self._manifest = checkpoints.resumed_from if checkpoints else None
        self._signals, self._cleanup = StopSignals(), contextlib.ExitStack()
        self._own_parts = {k: build_part(k, x, self.settings) for k, x in experiment.parts.items()}
        has_lr = getattr(self.settings, "lr", None) is not None
        self._fingerprint = Fingerprint(self.spec, self._own_parts, has_lr)
        self.scaler = scaler_for(self.settings)
        self._builder: NetworkBuilder | None = None
        self._parts: dict[str, Any] = {}
        self._loggers: list[Logger] = []
        self._has_trained = self._met_criterion = self._evaluates_in_place = False
        self._saved_step, self._is_saved, self._has_news = 0, False, False

    @property
    def step(self) -> int:
        """The steps taken so far, summed over all environments."""
        return self.progress.step

    @property
    def inherited_steps(self) -> int:
        """The steps of data that the scaling of the present weights stands for."""
        return self.step + (INIT_FROM_STEPS if self.settings.init_from else 0)

    def rng(self, *names: str | int) -> np.random.Generator:
        """Returns a new generator, seeded by the run's seed and these names."""
        return generator(self.settings.seed, *names)

    def make_envs(self) -> BatchedEnv:
        """Returns the `num_envs` environments to train on. The run closes them."""
        count = self.settings.num_envs
        if self.settings.is_atari and count >= GAMES_THAT_START_SLOWLY:
            self.say(f"Loading {count} games")
        with self._waiting(f"Starting {count} environments"):
            envs = self.env_factory.make(
                count,
                self.rng("environments"),
                threads=self.settings.threads,
                camera=self._store.recorder if self._store else None,
                training=True,
                workers=self._experiment.workers,
            )
        self._cleanup.callback(envs.close)
        envs.observer = self.scaler.observe
        if isinstance(envs.backend, SimulatorBackend) and self._evaluation_would_interfere():
            envs.backend.between_episodes = lambda: self._evaluate(last=False)
            self._evaluates_in_place = True
        return envs

    def network_builder(
        self, initialization: Initialization = "glorot", examples: np.ndarray | None = None
    ) -> NetworkBuilder:
        """Returns a builder for the torso that the settings describe, or for the user's own.

        Args:
            initialization: How weights start: glorot, orthogonal, fan_in or variance_scaling.
            examples: Observations to scale the inputs by, in place of random play.
        """
        settings, torso, source = self.settings, self.part("network"), self._experiment.init_from
        source = None if source is None else model_of(source, torso)
        if torso is not None:
            warn_of_training_mode(torso)
        if torso is not None and not self._manifest:
            refuse_float16(torso)
        if examples is None and (self._manifest or source is not None):
            examples = example_observations(self.spec)  # the true statistics are among the weights
        parts = (self.scaler, initialization, torso, examples, source)
        self._builder = NetworkBuilder(self.env_factory, settings, settings.seed, *parts)
        return self._builder

    def part(self, name: str) -> Any:
        """Returns the user's own part of this name, else the built-in one chosen, else None."""
        setting = settings_of(type(self.settings)).get(name)
        if name in self._own_parts or not (setting and isinstance(setting.choices, Mapping)):
            return self._own_parts.get(name)
        chosen = pkgutil.resolve_name(setting.choices[getattr(self.settings, name)])
        return build_part(name, chosen, self.settings)

    def make_policy(self, model: keras.Model, **info: Any) -> Policy:
        """Returns the policy to evaluate, save and export.

        Args:
            model: From `{"observation": batch}` to a dict with `action`, such as a network's
                `policy_model()`. It shares the weights that are trained.
            **info: Entries of `policy.json`, such as `eval_epsilon` and `eval_sample`.
        """
        if self._builder and not self._builder.is_initialized:  # an agent's own kind of network
            self._builder.initialize(lambda: model)
        elif not self._builder and self._experiment.init_from is not None:
            copy_weights(model_of(self._experiment.init_from), model)
        stored = self._experiment.to_json()
        info["network"] = {name: stored[name] for name in NETWORK_SETTINGS if name in stored}
        if stored.get("normalize_rewards") and "support" in info.get("constants", ()):
            info["unscaled_support"] = info["constants"]["support"]
        policy = Policy(model, policy_info(self._experiment.agent, self.env_factory, model) | info)
        policy.env_factory = self._experiment.eval_factory
        return policy

    def saved_state(self, part: str) -> State | None:
        """Returns, before `start`, what the checkpoint holds for a part, if there is one."""
        loaded = self._store.checkpoints.loaded if self._store else None
        return loaded[part] if loaded else None

    def start(self, policy: Policy, **parts: Any) -> None:
        """Restores the parts from the checkpoint, if there is one, and starts the logs.

        Args:
            policy: From `make_policy`.
            **parts: All that changes during training: environments, networks, optimizers,
                replay buffers, generators, variables and any `Stateful`.
        """
        self.progress = Progress(policy, self.settings.num_steps)
        loggers = self._store.loggers() if self._store else {}
        own = {"progress": self.progress, "scaler": self.scaler, **loggers}
        if taken := (own.keys() | {"user_parts"}) & parts.keys():
            raise ValueError(f"The run has a part named {min(taken)} itself. Choose another name.")
        if fixed := [k for k, x in parts.items() if isinstance(x, int | float | str | tuple)]:
            raise ValueError(f"{fixed[0]} cannot be restored in place. Put it in a dict.")
        self._parts = own | parts | {"user_parts": self._fingerprint}
        self._try_what_comes_later()
        for line in announcement(self._experiment, policy, self._manifest):
            self.say(line)
        if self._store:
            self._restore(self._store.checkpoints)
        self._begin_scaling()
        self._signals.hold()
        if self._store:
            self._store.begin(self.step)
            self._save(must_succeed=False)
        # These two have no state, and may come or go when a run is resumed.
        if self._store and self.settings.wandb_project:
            loggers["wandb"] = self._store.wandb_logger()
        if not self.settings.quiet:
            kind = NotebookLogger if is_in_notebook() else ConsoleLogger
            loggers["console"] = kind(
                self.settings.progress_metrics, self.env_factory.reference_scores
            )
        self._clock_zero = time.monotonic() - self.progress.seconds
        for logger in loggers.values():
            logger.on_start(self.progress)
            self._loggers.append(logger)

    def report(self, steps: int, episodes: Iterable[Episode], metrics: Mapping[str, Any]) -> None:
        """Counts a round of steps, and logs it.

        Args:
            steps: The steps taken since the last report, summed over all environments.
            episodes: The episodes that ended in them.
            metrics: Numbers to log. One that is not finite ends the run, before it is saved.
        """
        progress, numbers = self.progress, {name: float(x) for name, x in metrics.items()}
        require_finite(numbers, progress.step)
        numbers |= progress.logged
        progress.logged = {}
        progress.step += steps
        progress.seconds = time.monotonic() - self._clock_zero
        progress.games = list(episodes)
        if progress.episodes < FIRST_EPISODES:
            progress.first_scores += [episode.score for episode in progress.games]
        progress.episodes += len(progress.games)
        progress.recent_scores.extend(episode.score for episode in progress.games)
        progress.metrics.update(numbers)
        for episode in progress.games:
            progress.metrics.update({f"info/{key}": x for key, x in episode.info.items()})
        self._is_saved, self._has_news, self._has_trained = False, True, True
        for logger in self._loggers:
            logger.on_report(progress, numbers)

    def continues(self) -> bool:
        """Evaluates, calls back and saves as due, and returns whether to go on training."""
        if (is_last := self.step >= self.settings.num_steps) or not self._evaluates_in_place:
            self._evaluate(last=is_last)
        if self._has_news:
            self._has_news = False
            for callback in self._callbacks:
                callback(self.progress)
        if self._signals.received or is_last:
            return False
        if self._stopping_criterion and self._stopping_criterion(self.progress):
            self._met_criterion = True
            return False
        if periods_between(self._saved_step, self.step, self.settings.save_freq):
            self._save(must_succeed=False)
            self._renew_final_policy()
        self._scale()
        return True

    def say(self, message: str) -> None:
        """Prints a line of progress, unless the run is quiet."""
        if not self.settings.quiet:
            say(message)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """Ends the run and saves it, however it ends. An exception is given the policy."""
        with self._cleanup:
            self._cleanup.callback(self._signals.release)
            try:
                if error:
                    self._save_after(error)
                else:
                    self._finish()
            except BaseException as failure:
                error = failure
                raise
            finally:
                self._close_side_jobs(error)
                self._hand_over_policy(error)
        if not error and self._signals.received:
            self.say(f"Stopped at step {self.step:,}{self._store.hints() if self._store else ''}")
            self._hand_over_policy(stop := exception_for(self._signals.received))
            raise stop

    def _is_sound_after(self, error: BaseException) -> bool:
        """A second Ctrl-C may have come in the middle of an update."""
        if not self._has_trained or isinstance(error, DivergedError) or self._signals.is_forced:
            return False
        return all(np.isfinite(x).all() for x in self.progress.policy.model.get_weights())

    def _hand_over_policy(self, error: BaseException | None) -> None:
        """Makes the policy a value. The user's torso is the one part that can be trained again."""
        if not self._parts or isinstance(error, DivergedError):
            return
        self._describe_env()
        if "network" in self._own_parts:
            self.progress.policy = copy.deepcopy(self.progress.policy)
        if error:
            with contextlib.suppress(AttributeError):  # its class may use the name, or be frozen
                error.policy = self.progress.policy  # type: ignore[attr-defined]

    def _describe_env(self) -> None:
        """A callback may have changed the environment, so that its id no longer names it."""
        self.progress.policy.info.update(self.env_factory.protocol())

    def _evaluation_would_interfere(self) -> bool:
        settings, factory = self.settings, self._experiment.eval_factory
        count = settings.num_envs + envs_for(settings.eval_episodes)
        is_here = settings.eval_freq and not settings.env_workers
        return bool(is_here and factory.interferes_with(self.env_factory, count))

    def _waiting(self, activity: str) -> contextlib.AbstractContextManager[None]:
        return heartbeat(lambda: f"{activity}...", quiet=self.settings.quiet)

    def _try_what_comes_later(self) -> None:
        """Tries now what would otherwise fail only after training."""
        factory = self._experiment.eval_factory
        if self.settings.eval_freq and not self._evaluates_in_place and factory.can_copy():
            with self._waiting("Trying the environments for evaluation"):
                factory.require_envs(envs_for(self.settings.eval_episodes))
        is_users = self._own_parts.keys() & {"network", "head"} or self._experiment.is_users_agent
        if is_users and self._store and not self._manifest:
            self._store.require_savable(self.progress.policy)

    def _begin_scaling(self) -> None:
        """Starts the scaler, unless the checkpoint had its data. A replay may have some."""
        self._replays = [part for part in self._parts.values() if isinstance(part, ReplayBuffer)]
        if self.scaler.is_active and not self.scaler.has_begun:
            self.scaler.begin(self.inherited_steps)
            for replay in filter(len, self._replays[:1]):
                observations = replay.sample_observations(SCALED_BY, self.rng("calibration"))
                self.scaler.observe_all(observations, *replay.rewards_in_order())

    def _scale(self) -> None:
        self.scaler.fit(self.step)
        for replay in self._replays:
            replay.reward_limit = self.scaler.reward_limit

    def _restore(self, checkpoints: CheckpointManager) -> None:
        loaded, checkpoints.loaded = checkpoints.loaded, None
        if not (loaded and self._manifest):
            return
        loaded = upgraded_state(loaded)
        self._fingerprint.require_same_description(loaded.setdefault("user_parts", {}))
        with self._waiting("Restoring the episodes in progress"):
            for name, part in self._parts.items():
                if name not in loaded and getattr(part, "is_optional", False):
                    continue
                if name not in loaded:
                    raise InputError(f"Cannot resume the run: its checkpoint has no part {name}.")
                if (restored := restore(part, loaded[name])) is not part:
                    part[:] = restored  # a list or an array, which the loop holds on to
        # With new settings it is saved again, so that they outlast a kill.
        self._is_saved = not differences(self.settings, self._manifest["settings"])
        self._saved_step = self.step

    def _finish(self) -> None:
        """Saves the checkpoint and the models before any side job can hold them up."""
        if not self._parts:
            raise TrainingError("The agent's train function returned without calling run.start.")
        try:
            self._evaluate(last=True)
        except BaseException as error:
            self._save_after(error)
            raise
        self._is_finished = not self._signals.received
        try:
            self._save(must_succeed=True)
        except TrainingError:
            with contextlib.suppress(TrainingError):  # a model may fit where a checkpoint does not
                self._save_policy()
            raise
        self._save_policy()
        if self._is_finished and self._has_trained and not self._met_criterion:
            warn_if_no_better_than_random(self._experiment, self.progress)
        if self._is_finished and self._manifest and self.step == self._manifest["step"]:
            warn(
                f"The run in {self.settings.save_dir} is finished, at step {self.step:,}, so "
                "nothing was trained. Raise num_steps to extend it, or choose another save_dir."
            )

    def _save_after(self, error: BaseException) -> None:
        """Environments keep their last whole step, so a built-in agent then resumes exactly."""
        if not self._is_sound_after(error):
            return
        self._is_saved = False
        self._save(must_succeed=False)
        with contextlib.suppress(TrainingError):
            self._save_policy()
        if self._store and self._is_saved:
            self.say(f"Ended at step {self.step:,}{self._store.hints()}")

    def _save_policy(self) -> None:
        if self._store:
            self._describe_env()
            self._store.save_policy(self.progress.policy)

    def _renew_final_policy(self) -> None:
        """Keeps the final model of a run that was resumed from being older than anything else."""
        if self._store and self._store.has_final_policy:
            with contextlib.suppress(TrainingError):  # the checkpoint has warned of a full disk
                self._save_policy()

    def _close_side_jobs(self, error: BaseException | None) -> None:
        try:
            for logger in reversed(self._loggers):
                logger.close(self.progress, exit_status(error, self._signals.received))
            if self._store and not error:
                self._store.end(Status(self._is_finished, self.step))
            elif self._store and error and self._is_sound_after(error):
                with contextlib.suppress(OSError):  # the error that ended the run matters more
                    self._store.end(Status(False, self.step))
        finally:
            if self._store:
                with self._waiting("Uploading the run"):
                    self._store.close(wait=not error or self._is_sound_after(error))

    def _evaluate(self, *, last: bool) -> None:
        progress, signals = self.progress, self._signals
        if signals.received or not is_evaluation_due(self.settings, progress, last=last):
            return
        factory = self._experiment.eval_factory
        with factory.lent() if self._evaluates_in_place else contextlib.nullcontext():
            result = evaluate(self._experiment, progress, lambda: bool(signals.received))
        if result:
            progress.evaluation, progress.seconds = result, time.monotonic() - self._clock_zero
            self._is_saved = False
            self._describe_env()
            self._renew_final_policy()
            for logger in self._loggers:
                logger.on_evaluation(progress, result)

    def _save(self, *, must_succeed: bool) -> None:
        if self._store and not self._is_saved:
            state = {name: state_of(part) for name, part in self._parts.items()}
            self._is_saved = self._store.save(self.step, state, must_succeed=must_succeed)
        self._saved_step = self.step
