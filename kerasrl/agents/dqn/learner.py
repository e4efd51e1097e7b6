"""The Q-network, its target and the update."""

import functools
from concurrent.futures import Future
from typing import NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

from kerasrl.agents.checks import require_finite
from kerasrl.agents.dqn.config import Config
from kerasrl.compute.graphs import Compiled, finished, fused
from kerasrl.compute.keras_globals import default_keras_settings
from kerasrl.compute.optimizers import Adam, KerasOptimizer, Optimizer, clipped
from kerasrl.compute.variables import assign, copies_of, restore, values_of
from kerasrl.envs.task import Task
from kerasrl.losses.value import action_gaps, conservative_penalty, of_actions
from kerasrl.networks.config import Initialization
from kerasrl.networks.heads import make_head
from kerasrl.networks.network import Weights
from kerasrl.networks.noisy import NoisyLayers
from kerasrl.networks.q_network import build_q_network, greedy_model
from kerasrl.networks.shifts import draw_offsets
from kerasrl.networks.torsos import Builder
from kerasrl.policy.policy import Policy, policy_info
from kerasrl.replay.uniform import Batch
from kerasrl.seeding import generator
from kerasrl.state import State

_METRICS = ("loss", "gradient_norm", "mean_q")


class Outcome(NamedTuple):
    """Of one update: new priorities for the replay's slots that it learned from."""

    slots: np.ndarray
    priorities: np.ndarray
    metrics: dict[str, float]


class _Pending(NamedTuple):
    """An update that has begun. Its results are the priorities, the metrics and the gradients."""

    results: "Future[list[tf.Tensor]]"
    slots: np.ndarray
    step: int

    def as_state(self) -> State:
        return self._asdict() | {"results": values_of(self.results.result())}

    @classmethod
    def from_state(cls, state: State) -> Self:
        results = finished([tf.constant(result) for result in state["results"]])
        return cls(results, state["slots"], state["step"])


class Learner:
    @default_keras_settings()
    def __init__(
        self,
        config: Config,
        task: Task,
        torso: keras.Model | None = None,
        optimizer: keras.optimizers.Optimizer | None = None,
        examples: np.ndarray | None = None,
    ) -> None:
        self._config, self._rng = config, generator(config.seed, "learner")
        self.head = make_head(config)
        start: Initialization = "fan_in" if config.noisy else "glorot"
        self.network = build_q_network(
            Builder(task, config, config.seed, start, torso, examples),
            config.hidden or (),
            task.spaces.num_actions,
            self.head,
            dueling=config.dueling,
            shared_streams=config.shared_streams,
        )
        info = policy_info(
            "dqn", task, constants=self.head.constants(), eval_epsilon=config.eval_epsilon
        )
        self.policy = Policy(greedy_model(self.network, self.head, task.spaces), info)

        # With averaging, the policy's own weights are the average and copies are trained.
        self._copies = copies_of(self.network.weights) if config.average_updates else []
        self._noise = NoisyLayers(self.network) if config.noisy else None
        sigmas = self._noise.sigmas if self._noise else []
        self.online = (self._copies or self.network.weights) + sigmas
        self.target = copies_of(self.online)
        self._optimizer: Optimizer = (
            KerasOptimizer(optimizer, self.online, own_rate=config.lr is None)
            if optimizer
            else Adam(self.online, config.adam_epsilon or 0.0)
        )
        self._variables = [*self._copies, *sigmas, *self.target, *self._optimizer.variables]
        self._updates = 0
        self._pending: _Pending | None = None
        self._gradients_for_shift = functools.cache(self._compile_gradients)
        self._apply = Compiled(self._apply_graph, xla=True)
        self._copy_to_target = Compiled(lambda: assign(self.target, self.online), xla=False)

    def outputs(
        self, weights: Weights, observations: tf.Tensor, seed: tf.Tensor, shift: int = 0
    ) -> tf.Tensor:
        """[B, A, K]. `seed` gives noisy layers their noise, and images a shift of up to `shift`."""
        weights = self._noise.draw(weights, seed) if self._noise else weights
        offsets = draw_offsets(observations.shape[0], shift, seed) if shift else None
        return self.network(weights, observations, offsets)

    def update(self, batch: Batch, slots: np.ndarray, step: int) -> Outcome | None:
        """One gradient step.

        With `overlap` the gradient is computed in the background, and the next call applies it
        and gives its outcome. Weights never change in the background, so runs stay repeatable.
        """
        earlier = self._finish()
        seeds = self._rng.integers(2**31, size=(3, 2), dtype=np.int32)
        overlap = bool(self._config.overlap)
        gradients = self._gradients_for_shift(self._config.shift(step))
        results = gradients.start(*batch, seeds, in_background=overlap)
        self._pending = _Pending(results, slots, step)
        return earlier if overlap else self._finish()

    def copy_to_target(self) -> None:
        if self._pending:
            self._pending.results.result()  # it reads the target
        self._copy_to_target()

    def get_state(self) -> State:
        return {
            "network": self.network.get_state(),
            "variables": values_of(self._variables),
            "updates": self._updates,
            "rng": self._rng.bit_generator.state,
            "pending": self._pending and self._pending.as_state(),
        }

    def set_state(self, state: State) -> None:
        self.network.set_state(state["network"])
        restore(self._variables, state["variables"])
        self._updates, self._rng.bit_generator.state = state["updates"], state["rng"]
        self._pending = _Pending.from_state(state["pending"]) if state.get("pending") else None

    def _finish(self) -> Outcome | None:
        if not self._pending:
            return None
        config, (results, slots, step), self._pending = self._config, self._pending, None
        priorities, figures, *gradients = results.result()
        metrics = dict(zip(_METRICS, figures.numpy().tolist(), strict=True))
        require_finite(metrics, step)
        self._updates += 1
        rate = config.lr.value(step, config.num_steps) if config.lr else 0.0
        # Until there have been enough updates, the average is their plain mean.
        share = 1 / min(self._updates, config.average_updates or 1)
        self._apply(np.array([rate, share], np.float32), figures, *gradients)
        metrics |= {"learning_rate": rate} if config.lr else {}
        return Outcome(slots, priorities.numpy(), metrics)

    def _compile_gradients(self, shift: int) -> Compiled:
        graph = self._gradients_graph
        return Compiled(lambda *inputs: graph(shift, *inputs), xla=self.network.is_small)

    def _gradients_graph(self, shift: int, *inputs: tf.Tensor) -> list[tf.Tensor]:
        batch, seeds = Batch(*inputs[:-1]), inputs[-1]
        following = chooser = self.outputs(self.target, batch.next_observations, seeds[0])
        if self._config.double_q:
            chooser = self.outputs(self.online, batch.next_observations, seeds[1])
        with tf.GradientTape() as tape:
            outputs = self.outputs(self.online, batch.observations, seeds[2], shift)
            loss, priorities, mean_q = fused(self._loss)(
                outputs,
                following,
                chooser,
                batch.actions,
                batch.returns,
                batch.discounts,
                batch.weights,
            )
        gradients = tape.gradient(loss, self.online, unconnected_gradients="zero")
        norm = tf.linalg.global_norm(gradients)
        return [priorities, tf.stack([loss, norm, mean_q]), *gradients]

    def _apply_graph(self, scheduled: tf.Tensor, figures: tf.Tensor, *gradients: tf.Tensor) -> None:
        (rate, share), norm = tf.unstack(scheduled), figures[_METRICS.index("gradient_norm")]
        self._optimizer.apply(clipped(gradients, norm, self._config.max_grad_norm), rate)
        if self._copies:
            for average, latest in zip(self.network.weights, self._copies, strict=True):
                average.assign_add(share * (latest - average))

    def _loss(
        self,
        outputs: tf.Tensor,
        following: tf.Tensor,
        chooser: tf.Tensor,
        actions: tf.Tensor,
        returns: tf.Tensor,
        discounts: tf.Tensor,
        weights: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        best_next = tf.argmax(self.head.q_values(chooser), axis=1)
        taken = of_actions(outputs, actions)
        if share := self._config.advantage_learning:
            returns -= share * action_gaps(self.head.q_values(outputs), actions)
        losses, priorities = self.head.loss(
            taken, of_actions(following, best_next), returns, discounts
        )
        if self._config.cql:
            penalties = conservative_penalty(self.head.q_values(outputs), actions)
            losses += self._config.cql_weight * penalties
        mean_q = tf.reduce_mean(self.head.q_values(taken[:, None]))
        return (
            tf.reduce_mean(weights * losses),
            tf.stop_gradient(priorities),
            tf.stop_gradient(mean_q),
        )
