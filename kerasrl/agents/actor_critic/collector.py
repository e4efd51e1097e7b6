"""Plays the current policy, to collect rollouts."""

import copy

import numpy as np

from kerasrl.envs.batched import BatchedEnv, Episode
from kerasrl.networks.acting import Acting
from kerasrl.networks.actor_critic import ActorCritic
from kerasrl.networks.normalizer import Normalizer
from kerasrl.replay.rollout import Rollout, generalized_advantages
from kerasrl.state import State

VALUE_RANGE = 3.0  # what the largest return is, once rewards are normalized


class RolloutCollector:
    """Plays `rollout_steps` in each environment at a time, and computes their advantages."""

    def __init__(
        self,
        network: ActorCritic,
        envs: BatchedEnv,
        rng: np.random.Generator,
        rollout_steps: int,
        gamma: float,
        gae_lambda: float,
    ) -> None:
        self.normalizer = Normalizer(network.torso, network.value_scale, gamma, VALUE_RANGE)
        self._envs, self._rng, self._distribution = envs, rng, network.distribution
        self._length, self._discounts = rollout_steps, {"gamma": gamma, "gae_lambda": gae_lambda}
        self._network = network.torso
        self._before: State | None = None
        self._step = Acting(network.torso, network.step, envs.num_envs, rollout_steps)
        self._state = np.zeros((envs.num_envs, network.state_size), np.float32)

    def collect(self) -> tuple[Rollout, list[Episode]]:
        """Returns the next rollout, and the episodes that ended in it."""
        # If a worker fails midway, the run is saved as it was here, and so resumes exactly.
        self._before = copy.deepcopy(self.get_state()) if self._envs.has_workers else None
        self._network.note_change()
        collected, self._before = self._collect(), None
        return collected

    def _collect(self) -> tuple[Rollout, list[Episode]]:
        envs = self._envs
        rows, episodes, cut_off_values = [], [], {}
        for t in range(self._length):
            observations, state = envs.observations, self._state
            parameters, values, next_state = self._step(observations, state)
            actions = self._distribution.sample(parameters, self._rng)
            step = envs.step(actions)
            if step.truncated.any():
                cut_off_values[t] = self._step(step.last_observations, next_state)[1]
            self._state = next_state * ~step.ended[:, None]
            signal = (step.rewards, step.terminals)
            rows.append((observations, state, step.ended, actions, parameters, values, *signal))
            self.normalizer.observe_rewards(*signal)
            episodes += step.episodes
        observations, states, ended, actions, parameters, values, rewards, terminals = (
            np.stack(column, axis=1) for column in zip(*rows, strict=True)
        )

        next_values = np.column_stack(
            [values[:, 1:], self._step(envs.observations, self._state)[1]]
        )
        for t, last_values in cut_off_values.items():
            next_values[:, t] = np.where(ended[:, t], last_values, next_values[:, t])
        if self.normalizer.is_active:
            self.normalizer.observe(observations.reshape(-1, *observations.shape[2:]))
            self.normalizer.publish()
            rewards = rewards / self.normalizer.scale
        advantages = generalized_advantages(
            rewards, values, next_values, terminals, ended, **self._discounts
        )
        log_probs = self._distribution.sampled_log_prob(parameters, actions)
        columns = (observations, states, ended, actions, log_probs, values)
        return Rollout(*columns, advantages, advantages + values), episodes

    def get_state(self) -> State:
        return self._before or {
            "envs": self._envs.get_state(),
            "state": self._state,
            "normalizer": self.normalizer.get_state(),
            "rng": self._rng.bit_generator.state,
        }

    def set_state(self, state: State) -> None:
        self._envs.set_state(state["envs"])
        if "normalizer" in state:
            self.normalizer.set_state(state["normalizer"])
        self._state = state["state"] * (not self._envs.restarted)
        self._rng.bit_generator.state = state["rng"]
