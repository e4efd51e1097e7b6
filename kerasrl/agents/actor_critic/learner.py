"""The update of an actor-critic that has an optimizer of its own."""

import numpy as np
import tensorflow as tf

from kerasrl.agents.actor_critic.losses import A2CLoss, Tensors, flat
from kerasrl.compute.graphs import Compiled
from kerasrl.compute.optimizers import Optimizer, clipped
from kerasrl.losses import approximate_kl
from kerasrl.networks.actor_critic import ActorCritic
from kerasrl.replay.rollout import Rollout
from kerasrl.schedules import Schedule
from kerasrl.state import State, restore_variables, values_by_name


class ActorCriticLearner:
    """Trains an actor-critic. `rng` is for the order of minibatches."""

    def __init__(
        self,
        network: ActorCritic,
        loss: A2CLoss,
        optimizer: Optimizer,
        rng: np.random.Generator,
        learning_rate: Schedule,
        max_grad_norm: float,
    ) -> None:
        self.network, self.rng = network, rng
        self._loss, self._optimizer, self._max_grad_norm = loss, optimizer, max_grad_norm
        self._schedules = {"learning_rate": learning_rate, **loss.schedules}
        self._update = Compiled(self._update_graph, xla=network.torso.is_small)
        self._divergence = Compiled(self._divergence_graph, xla=network.torso.is_small)

    def update(self, batch: Rollout, step: int) -> dict[str, float]:
        """Takes one gradient step, and returns metrics."""
        scheduled = {name: schedule(step) for name, schedule in self._schedules.items()}
        metrics = self._update(np.array(list(scheduled.values()), np.float32), *batch)
        return {name: float(value) for name, value in metrics.items()} | scheduled

    def divergence(self, batch: Rollout) -> float:
        """Returns the approximate KL from the policy that collected `batch` to the present one."""
        return float(self._divergence(*batch))

    def get_state(self) -> State:
        return {
            "network": self.network.get_state(),
            "optimizer": values_by_name(self._optimizer.variables),
            "rng": self.rng.bit_generator.state,
        }

    def set_state(self, state: State) -> None:
        self.network.set_state(state["network"])
        restore_variables(self._optimizer.variables, state["optimizer"])
        self.rng.bit_generator.state = state["rng"]

    def _update_graph(self, values: tf.Tensor, *columns: tf.Tensor) -> Tensors:
        scheduled = dict(zip(self._schedules, tf.unstack(values), strict=True))
        gradients, metrics = self._loss.gradients(self.network, Rollout(*columns), scheduled)
        norm = tf.linalg.global_norm(gradients)
        gradients = clipped(gradients, norm, self._max_grad_norm)
        self._optimizer.apply(gradients, scheduled["learning_rate"])
        self.network.torso.constrain(self.network.weights)
        return metrics | {"gradient_norm": norm}

    def _divergence_graph(self, *columns: tf.Tensor) -> tf.Tensor:
        batch = Rollout(*columns)
        parameters, _ = self.network.unroll(batch.observations, batch.states[:, 0], batch.ended)
        log_probs = self.network.distribution.log_prob(parameters, flat(batch.actions))
        return tf.reduce_mean(approximate_kl(log_probs - flat(batch.log_probs)))
