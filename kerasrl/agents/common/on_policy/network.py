"""One torso under a policy head and a value head, with an optional LSTM between."""

import keras
import tensorflow as tf
from keras import ops

from kerasrl.agents.common.on_policy.settings import ActorCriticSettings
from kerasrl.core.specs import MASK, state_name
from kerasrl.core.state import State, restore_variables, values_by_name
from kerasrl.networks.builder import NetworkBuilder
from kerasrl.networks.distributions import distribution_for, masked
from kerasrl.networks.inputs import model_on, observation_inputs
from kerasrl.networks.keras_settings import default_keras_settings
from kerasrl.policy.policy import Policy
from kerasrl.replay.rollout import Rollout
from kerasrl.training.run import Run


class ActorCritic:
    """A policy and a value function, on one torso or, if not `shared`, on two.

    Its recurrent state is one tensor, the LSTM's h and c side by side; of width 0 without an LSTM.

    Attributes:
        weights: The variables to train.
        trainable_variables: The same, as Keras has them.
        distribution: The distribution of actions, whose parameters the network computes.
        state_size: The width of the recurrent state.
    """

    @default_keras_settings()
    def __init__(
        self,
        builder: NetworkBuilder,
        lstm_size: int = 0,
        shared: bool = True,
        bounded_mean: bool = False,
        value_gain: float = 1.0,
    ) -> None:
        self.spec, self.state_size = builder.spec, 2 * lstm_size
        self.distribution = distribution_for(builder.spec.actions, bounded_mean=bounded_mean)
        self.scaler, self._state_name = builder.scaler, state_name(builder.spec.inputs)
        features = builder.hidden(torso := builder.torso(), builder.hidden_sizes)
        width = features.shape[1]
        if not shared:  # the value's own layers, beside the policy's
            torso = torso if builder.has_own_torso else builder.torso()
            features = ops.concatenate(
                [features, builder.hidden(torso, builder.hidden_sizes, "critic")], 1
            )
        self.torso = builder.network(features)
        x = keras.Input(features.shape[1:])
        self._core = None
        if lstm_size:
            state = keras.Input((self.state_size,))
            _, h, c = builder.lstm(lstm_size)(ops.expand_dims(x, 1), ops.split(state, 2, axis=1))
            self._core = keras.Model([x, state], [h, ops.concatenate([h, c], 1)], name="core")
            x = keras.Input((lstm_size,))
        parameters = self.distribution.build(builder, x if shared else x[:, :width])
        value = builder.dense(x if shared else x[:, width:], 1, value_gain, "value")
        self._heads = keras.Model(x, [parameters, ops.squeeze(value, axis=1)], name="heads")
        self._top = [*(self._core.weights if self._core else []), *self._heads.weights]
        top = [variable for variable in self._top if variable.trainable]
        self.trainable_variables = self.torso.body.trainable_variables + top
        self.weights = [variable.value for variable in self.trainable_variables]
        builder.initialize(self.policy_model)

    def step(self, observations: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Returns the distribution's parameters [B, ...], the values [B] and the next state."""
        x = self.torso(self.torso.weights, observations)
        if self._core:
            x, state = self._core([x, state])
        parameters, values = self._heads(x)
        return masked(parameters, self.spec.mask_of(observations)), values, state

    def unroll(
        self, observations: tf.Tensor, state: tf.Tensor, ended: tf.Tensor
    ) -> list[tf.Tensor]:
        """Returns the parameters [S * L, ...] and the values [S * L] of S sequences of L steps.

        Args:
            observations: [S, L, ...].
            state: [S, state_size], the state before each sequence.
            ended: [S, L], whether an episode ended with a step, which resets the state.
        """
        sequences, length = ended.shape
        observations = tf.nest.map_structure(
            lambda x: tf.reshape(x, [-1, *x.shape[2:]]), observations
        )
        x = self.torso(self.torso.weights, observations)
        if core := self._core:

            def advance(carry: list[tf.Tensor], now: list[tf.Tensor]) -> list[tf.Tensor]:
                output, state = core([now[0], carry[1]])
                return [output, state * now[1][:, None]]

            by_time = tf.transpose(tf.reshape(x, [sequences, length, -1]), [1, 0, 2])
            goes_on = tf.transpose(1 - tf.cast(ended, tf.float32))
            start = [state[:, : self.state_size // 2], state]
            outputs, _ = tf.scan(advance, [by_time, goes_on], start, parallel_iterations=1)
            x = tf.reshape(tf.transpose(outputs, [1, 0, 2]), [sequences * length, -1])
        parameters, values = self._heads(x)
        return [masked(parameters, self.spec.mask_of(observations)), values]

    @default_keras_settings()
    def policy_model(self) -> keras.Model:
        """Returns a model from `observation` to `action`, `logits` and `value`, and any `state`."""
        inputs, outputs = observation_inputs(self.spec), {}
        x = self.torso.connect(inputs)
        if self._core:
            state = inputs[self._state_name] = keras.Input(
                (self.state_size,), name=self._state_name
            )
            x, outputs["state"] = self._core([x, state])
        parameters, value = self._heads(x)
        outputs |= self.distribution.named_outputs(masked(parameters, inputs.get(MASK)))
        outputs["value"] = self.scaler.value_scale(value)
        return model_on(inputs, outputs)

    def update_statistics(self, rollout: Rollout) -> None:
        """Lets any batch normalisation take in a rollout, which it then keeps to for the loss.

        Normalising by each minibatch would train another policy than the one that acts, and move
        that with no limit from the ratio. PPO then collapses (Mohamad et al., 2026).
        """
        observations = rollout.observations
        self.torso.update_statistics(observations.reshape(-1, *observations.shape[2:]))

    def get_state(self) -> State:
        return {"torso": self.torso.get_state(), "top": values_by_name(self._top)}

    def set_state(self, state: State) -> None:
        self.torso.set_state(state["torso"])
        restore_variables(self._top, state["top"])


def build_network(settings: ActorCriticSettings, run: Run) -> tuple[ActorCritic, Policy]:
    """Returns the network that the settings describe, and its policy."""
    builder = run.network_builder(settings.initialization)
    network = ActorCritic(
        builder,
        settings.lstm_units,
        settings.shared_torso,
        settings.bounded_mean,
        settings.value_gain,
    )
    return network, run.make_policy(network.policy_model(), eval_sample=settings.eval_sample)
