"""What SAC and TD3 share: critics that learn off-policy, and an actor that climbs them."""

import abc
import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from kerasrl.agents.off_policy import Update, train_offline, train_online
from kerasrl.compute.devices import device_name
from kerasrl.compute.graphs import Compiled
from kerasrl.compute.optimizers import Adam
from kerasrl.compute.startup import threads_in_use
from kerasrl.compute.variables import copies_of, move_towards
from kerasrl.config.continuous import ContinuousSettings
from kerasrl.envs.batched import TimeStep
from kerasrl.networks.actor_and_critics import ActorAndCritics
from kerasrl.networks.builder import NetworkBuilder
from kerasrl.networks.network import Network
from kerasrl.policy.policy import Policy
from kerasrl.replay.uniform import Batch
from kerasrl.schedules import Schedule
from kerasrl.state import Stateful
from kerasrl.training.checks import require_finite
from kerasrl.training.run import Run

Metrics = dict[str, tf.Tensor]
ADAM_EPSILON = 1e-8
LARGEST_RETURN = 100.0  # in units of normalized values
# From this many multiplications in a pass of the critics, it pays to run the networks' ops side by
# side on several threads, which XLA does not do.
SIDE_BY_SIDE_PRODUCTS = 10_000_000


class ContinuousLearner(Stateful, abc.ABC):
    """Each update is one graph. A subclass rates the next state, and trains the actor.

    Noise is drawn in NumPy, as [2, B, action size]: for the targets, and for the actor's loss.
    """

    policy_delay = 1

    def __init__(
        self,
        network: ActorAndCritics,
        rng: np.random.Generator,
        learning_rate: Schedule,
        tau: float,
    ) -> None:
        self.network, self.rng, self.updates = network, rng, 0
        network.value_scale.use(LARGEST_RETURN)
        self.target = copies_of(network.critic_weights, "target")
        self.actor_adam = Adam(network.actor_weights, ADAM_EPSILON)
        self.critic_adam = Adam(network.critic_weights, ADAM_EPSILON)
        self._learning_rate, self._tau = learning_rate, tau
        self._graph_for = functools.cache(self._compile)

    @property
    def model(self) -> Network:
        return self.network.torso

    @abc.abstractmethod
    def next_values(self, observations: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """Returns what to bootstrap from, [B]."""

    @abc.abstractmethod
    def update_actor(
        self, features: tf.Tensor, noise: tf.Tensor, learning_rate: tf.Tensor
    ) -> Metrics:
        """Takes a gradient step of the actor, and of whatever goes with it."""

    @abc.abstractmethod
    def explore(self, outputs: np.ndarray, step: int, rng: np.random.Generator) -> np.ndarray:
        """Returns the actions to take in training, given the actor's outputs."""

    def update(self, batch: Batch, slots: np.ndarray, step: int) -> Update:
        self.updates += 1
        graph = self._graph_for(self.updates % self.policy_delay == 0, len(batch.returns))
        noise = self.rng.standard_normal((2, *batch.actions.shape), np.float32)
        priorities, values = graph(*batch, noise, learning_rate := self._learning_rate(step))
        metrics = {name: float(value) for name, value in values.items()}
        require_finite(metrics, step)
        return Update(slots, priorities, metrics | {"learning_rate": learning_rate})

    def update_target(self, before: int, after: int) -> None:
        """Does nothing: the targets move in each update."""

    def wait(self) -> None:
        """Does nothing: no update runs in the background."""

    def _compile(self, with_actor: bool, batch_size: int) -> Compiled:
        products = batch_size * sum(x.shape.num_elements() for x in self.network.critic_weights)
        is_shared_out = (
            products >= SIDE_BY_SIDE_PRODUCTS and threads_in_use() != 1 and device_name() == "CPU"
        )
        xla = self.model.is_small and not is_shared_out
        return Compiled(lambda *inputs: self._graph(with_actor, *inputs), xla=xla)

    def _graph(self, with_actor: bool, *inputs: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
        batch, (noise, learning_rate) = Batch(*inputs[:-2]), inputs[-2:]
        network, weights = self.network, self.network.critic_weights
        next_values = self.next_values(batch.next_observations, noise[0])
        targets = network.value_scale.inverse(batch.returns) + batch.discounts * next_values
        with tf.GradientTape() as tape:
            with self.model.recording_penalties() as penalties:
                features = network.features(batch.observations, weights)
            q_tm1 = network.critics(features, batch.actions, weights)
            errors = targets[:, None] - q_tm1
            loss = tf.reduce_mean(batch.weights * tf.reduce_sum(0.5 * tf.square(errors), axis=1))
            loss = tf.add_n([loss, *penalties])
        self.critic_adam.apply(
            tape.gradient(loss, weights, unconnected_gradients="zero"), learning_rate
        )
        self.model.constrain(weights)
        metrics = {"critic_loss": loss, "mean_q": network.value_scale(tf.reduce_mean(q_tm1))}
        if with_actor:
            metrics |= self.update_actor(features, noise[1], learning_rate)
            move_towards(self.target, weights, self._tau)
        return tf.reduce_mean(tf.abs(errors), axis=1), metrics


class NoisyActor(Stateful):
    """Acts at random until learning starts, and then as the learner explores."""

    def __init__(
        self, learner: ContinuousLearner, rng: np.random.Generator, random_steps: int, num_envs: int
    ) -> None:
        self.rng, self._explore, self._actions = rng, learner.explore, learner.network.spec.actions
        self._is_random = lambda step: step < random_steps
        xla = learner.model.acts_best_in_xla(num_envs)
        self._outputs = Compiled(learner.network.act, xla=xla)

    def act(self, observations: np.ndarray, step: int) -> np.ndarray:
        if self._is_random(step):
            return self._actions.sample(self.rng, len(observations))
        return self._explore(self._outputs(observations), step, self.rng)

    def observe(self, time_step: TimeStep, step: int) -> None:
        """Does nothing: the noise has no memory."""


def train_continuous(
    settings: ContinuousSettings,
    run: Run,
    make_learner: Callable[[NetworkBuilder], ContinuousLearner],
) -> None:
    def build(examples: np.ndarray | None = None) -> tuple[ContinuousLearner, Policy]:
        learner = make_learner(run.network_builder("fan_in", examples))
        sample = getattr(settings, "eval_sample", False)
        return learner, run.make_policy(learner.network.policy_model(), eval_sample=sample)

    if settings.offline:
        train_offline(settings, run, build)
        return
    learner, policy = build()
    random_steps = 0 if settings.init_from else settings.learning_starts
    actor = NoisyActor(learner, run.rng("exploration"), random_steps, settings.num_envs)
    train_online(settings, run, learner, policy, actor)
