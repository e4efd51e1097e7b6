"""The network of an actor-critic, its loss and its update."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from kerasrl.agents.actor_critic.config import ActorCriticConfig
from kerasrl.agents.checks import require_finite
from kerasrl.compute.graphs import Compiled, fused
from kerasrl.compute.keras_globals import default_keras_settings
from kerasrl.compute.optimizers import Optimizer, clipped
from kerasrl.compute.variables import Variables, restore, values_of
from kerasrl.envs.task import Task
from kerasrl.losses import policy_gradient as losses
from kerasrl.networks.actor_critic import ActorCritic
from kerasrl.networks.rank import ranks_of
from kerasrl.networks.torsos import Builder
from kerasrl.policy.policy import Policy, policy_info
from kerasrl.replay.rollout import Rollout
from kerasrl.schedules import periods_between
from kerasrl.seeding import generator
from kerasrl.state import State

Metrics = dict[str, tf.Tensor]


@default_keras_settings()
def build_network(config: ActorCriticConfig, task: Task, torso: keras.Model | None) -> ActorCritic:
    builder = Builder(task, config, config.seed, config.initialization, torso)
    return ActorCritic(
        builder, config.hidden or (), task.spaces, config.lstm_size * config.use_lstm
    )


@default_keras_settings()
def policy_of(network: ActorCritic, config: ActorCriticConfig, task: Task) -> Policy:
    own = {"state_size": network.state_size, "eval_sample": config.eval_sample}
    return Policy(network.policy_model(), policy_info(config.agent, task, **own))


def gradients_of(
    network: ActorCritic, config: ActorCriticConfig, batch: Rollout, clip: tf.Tensor | None = None
) -> tuple[list[tf.Tensor], Metrics]:
    """Of the mean loss: with PPO's objective if there is a `clip`, else the policy gradient."""

    def loss(
        logits: tf.Tensor, values: tf.Tensor, *columns: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        actions, old_log_probs, advantages, returns = (tf.reshape(x, [-1]) for x in columns)
        log_probs = losses.log_probabilities(logits, actions)
        terms = {"value_loss": tf.square(returns - values), "entropy": losses.entropy(logits)}
        if clip is None:
            terms["policy_loss"] = losses.policy_gradient(log_probs, advantages)
        else:
            log_ratios = log_probs - old_log_probs
            terms["policy_loss"] = losses.clipped_surrogate(log_ratios, advantages, clip)
            terms["approx_kl"] = losses.approximate_kl(log_ratios)
            terms["clip_fraction"] = tf.cast(tf.abs(tf.math.expm1(log_ratios)) > clip, tf.float32)
        means = {name: tf.reduce_mean(term) for name, term in terms.items()}
        total = means["policy_loss"] + config.value_coef * means["value_loss"]
        total -= config.entropy_coef * means["entropy"]
        return total, tf.nest.map_structure(tf.stop_gradient, means)

    with tf.GradientTape() as tape:
        logits, values = network.unroll(batch.observations, batch.states[:, 0], batch.ended)
        columns = (batch.actions, batch.log_probs, batch.advantages, batch.returns)
        total, metrics = fused(loss)(logits, values, *columns)
    return tape.gradient(total, network.weights, unconnected_gradients="zero"), metrics


class Learner:
    """For the synchronous agents, which own their optimizer."""

    def __init__(
        self,
        config: ActorCriticConfig,
        task: Task,
        torso: keras.Model | None,
        make_optimizer: Callable[[Variables], Optimizer],
    ) -> None:
        self._config = config
        self.network = build_network(config, task, torso)
        self.policy = policy_of(self.network, config, task)
        self.rng = generator(config.seed, "learner")
        self._optimizer = make_optimizer(self.network.weights)
        self._update = Compiled(self._update_graph, xla=self.network.torso.is_small)
        self._divergence = Compiled(self._divergence_graph, xla=self.network.torso.is_small)

    def update(self, batch: Rollout, step: int, clip: float | None = None) -> dict[str, float]:
        rate = self._config.lr.value(step, self._config.num_steps)
        figures = self._update(
            np.array([rate] if clip is None else [rate, clip], np.float32), *batch
        )
        metrics = {name: float(value) for name, value in figures.items()}
        require_finite(metrics, step)
        return metrics | {"learning_rate": rate}

    def divergence(self, batch: Rollout) -> float:
        """The approximate KL from the policy that collected `batch` to the present one."""
        return float(self._divergence(*batch))

    def ranks(self, rollout: Rollout, step: int, period: int) -> dict[str, float]:
        """The effective ranks, if a period ends in this rollout, which began at `step`."""
        if not periods_between(step, step + rollout.actions.size, period):
            return {}
        return ranks_of(self.network.torso, np.concatenate(list(rollout.observations)))

    def get_state(self) -> State:
        return {
            "network": self.network.get_state(),
            "optimizer": values_of(self._optimizer.variables),
            "rng": self.rng.bit_generator.state,
        }

    def set_state(self, state: State) -> None:
        self.network.set_state(state["network"])
        restore(self._optimizer.variables, state["optimizer"])
        self.rng.bit_generator.state = state["rng"]

    def _update_graph(self, scheduled: tf.Tensor, *columns: tf.Tensor) -> Metrics:
        rate, *clip = tf.unstack(scheduled)
        gradients, metrics = gradients_of(self.network, self._config, Rollout(*columns), *clip)
        norm = tf.linalg.global_norm(gradients)
        self._optimizer.apply(clipped(gradients, norm, self._config.max_grad_norm), rate)
        return metrics | {"gradient_norm": norm}

    def _divergence_graph(self, *columns: tf.Tensor) -> tf.Tensor:
        batch = Rollout(*columns)
        logits, _ = self.network.unroll(batch.observations, batch.states[:, 0], batch.ended)
        log_probs = losses.log_probabilities(logits, tf.reshape(batch.actions, [-1]))
        return tf.reduce_mean(losses.approximate_kl(log_probs - tf.reshape(batch.log_probs, [-1])))
