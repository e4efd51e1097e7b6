"""Plays the current policy, to collect rollouts."""

import numpy as np

from kerasrl.agents.common.on_policy.network import ActorCritic
from kerasrl.agents.common.on_policy.settings import ActorCriticSettings
from kerasrl.core.schedules import periods_between
from kerasrl.core.state import State
from kerasrl.envs.batched import BatchedEnv, Episode
from kerasrl.networks.acting import Acting
from kerasrl.networks.network import ranks_of
from kerasrl.networks.novelty import NoveltyBonus
from kerasrl.replay.rollout import Rollout, generalized_advantages

LARGEST_RETURN = 3.0  # in units of normalized values


class RolloutCollector:
    """Plays `rollout_steps` in each environment at a time, and computes their advantages.

    If rewards are normalized, a rollout's values, advantages and returns are in the network's unit.
    A rollout that an error has cut short is part of the state, and goes on from there.

    Attributes:
        novelty: Gives any bonus for the observations that are reached.
    """

    novelty: NoveltyBonus | None = None

    def __init__(
        self,
        network: ActorCritic,
        envs: BatchedEnv,
        rng: np.random.Generator,
        rollout_steps: int,
        gamma: float,
        gae_lambda: float,
    ) -> None:
        self._envs, self._rng, self._distribution = envs, rng, network.distribution
        self._length, self._discounts = rollout_steps, {"gamma": gamma, "gae_lambda": gae_lambda}
        self._network, self._scaler = network.torso, network.scaler
        self._scaler.value_scale.use(LARGEST_RETURN)
        self._step = Acting(network.torso, network.step, envs.num_envs, rollout_steps)
        self._state = np.zeros((envs.num_envs, network.state_size), np.float32)
        self._rows: list[tuple[np.ndarray, ...]] = []
        self._episodes: list[Episode] = []
        self._cut_off_at: np.ndarray | None = None  # the observations of episodes that were lost

    def collect(self) -> tuple[Rollout, list[Episode]]:
        """Returns the next rollout, and the episodes that ended in it."""
        self._network.note_change()
        if self._cut_off_at is not None:
            self._cut_off_episodes(self._cut_off_at)
        while len(self._rows) < self._length:
            self._take_step()
        rows, episodes, self._rows, self._episodes = self._rows, self._episodes, [], []
        (
            observations,
            states,
            ended,
            actions,
            parameters,
            values,
            last_values,
            rewards,
            terminals,
        ) = (np.stack(column, axis=1) for column in zip(*rows, strict=True))
        next_values = np.column_stack([values[:, 1:], last_values[:, -1]])
        next_values = np.where(ended, last_values, next_values)
        self._scaler.fit_values()
        limit = self._scaler.reward_limit
        rewards = rewards.clip(-limit, limit) + self._bonus(observations, ended)
        rewards /= self._scaler.unit
        advantages = generalized_advantages(
            rewards, values, next_values, terminals, ended, **self._discounts
        )
        log_probs = self._distribution.sampled_log_prob(parameters, actions)
        columns = (observations, states, ended, actions, log_probs, values)
        return Rollout(*columns, advantages, advantages + values), episodes

    def _bonus(self, observations: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """Returns what each step gains by the observation that it led to, within its episode."""
        bonus = np.zeros(ended.shape)
        if self.novelty:
            shares = self.novelty(observations, ended)
            bonus[:, :-1] = (
                self._scaler.value_scale.ordinary_return * shares[:, 1:] * ~ended[:, :-1]
            )
        return bonus

    def _take_step(self) -> None:
        observations, state = self._envs.observations, self._state
        parameters, values, next_state = self._step(observations, state)
        if (actions := self._envs.pending_actions) is None:
            actions = self._distribution.sample(parameters, self._rng)
        step = self._envs.step(actions)
        ended = step.ended
        # The value of what followed is the next step's, unless the episode or rollout ends here.
        is_cut_off = step.truncated.any() or len(self._rows) == self._length - 1
        last_values = self._step(step.last_observations, next_state)[1] if is_cut_off else values
        chosen = (actions, parameters, values, last_values)
        self._rows.append((observations, state, ended, *chosen, step.rewards, step.terminals))
        self._state = next_state * ~ended[:, None]
        self._episodes += step.episodes

    def _cut_off_episodes(self, observations: np.ndarray) -> None:
        """Ends the episodes that a resumed run had to give up, and keeps their steps."""
        if self._rows:
            *seen, ended, actions, parameters, values, last_values, rewards, terminals = (
                self._rows.pop()
            )
            last_values = np.where(ended, last_values, self._step(observations, self._state)[1])
            chosen = (actions, parameters, values, last_values)
            self._rows.append((*seen, np.ones_like(ended), *chosen, rewards, terminals))
        self._state, self._cut_off_at = np.zeros_like(self._state), None

    def get_state(self) -> State:
        return {
            "envs": self._envs.get_state(),
            "state": self._state,
            "rows": self._rows,
            "cut_off_at": self._cut_off_at,
            "episodes": self._episodes,
            "rng": self._rng.bit_generator.state,
            **({"novelty": self.novelty.get_state()} if self.novelty else {}),
        }

    def set_state(self, state: State) -> None:
        self._envs.set_state(state["envs"])
        self._rng.bit_generator.state = state["rng"]
        if self.novelty:
            self.novelty.set_state(state["novelty"])
        self._episodes = [Episode(*fields) for fields in state["episodes"]]
        self._state, self._rows = state["state"], state["rows"]
        self._cut_off_at = state["cut_off_at"]
        if self._envs.restarted and self._cut_off_at is None:
            self._cut_off_at = state["envs"]["observations"]


def make_collector(
    settings: ActorCriticSettings, network: ActorCritic, envs: BatchedEnv, rng: np.random.Generator
) -> RolloutCollector:
    return RolloutCollector(
        network, envs, rng, settings.rollout_steps, settings.gamma, settings.gae_lambda
    )


def diagnostics(
    network: ActorCritic, rollout: Rollout, step: int, rank_freq: int
) -> dict[str, float]:
    """Returns metrics of the rollout that began at `step`, with the network's ranks if due."""
    metrics = {
        "explained_variance": rollout.explained_variance(),
        "updates": step // rollout.size + 1,
    }
    if periods_between(step, step + rollout.size, rank_freq):
        metrics |= ranks_of(network.torso, np.concatenate(list(rollout.observations)))
    return metrics
