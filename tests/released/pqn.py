"""PQN (Gallici et al., 2024): Q-learning with no replay and no target network, as an agent.

From this folder: kerasrl train pqn:agent
"""

import numpy as np
import tensorflow as tf

import kerasrl
from kerasrl import Schedule, setting


class Settings(kerasrl.RunSettings):
    env = "CartPole-v1"
    num_steps = 500_000
    num_envs = 32
    hidden = (256, 256)
    layer_norm = True
    eval_freq = 100_000
    rollout_steps: int = setting(64, "Steps of each environment in a rollout.", minimum=1)
    epochs: int = setting(4, "Passes over each rollout.", minimum=1)
    minibatches: int = setting(16, "Updates in a pass.", minimum=1)
    q_lambda: float = setting(0.95, "Lambda of the returns.", minimum=0, maximum=1)
    lr: Schedule = setting("0:1e-4,100%:0", "Learning rate.", minimum=0)
    exploration: Schedule = setting("0:1,20%:0.05", "Epsilon.", minimum=0, maximum=1)

    def check(self) -> None:
        super().check()
        if self.num_envs * self.rollout_steps % self.minibatches:
            raise kerasrl.InputError("--minibatches must divide the steps of a rollout.")


def lambda_returns(steps: list[kerasrl.TimeStep], next_values: list, gamma: float, lam: float):
    """Returns [T, environments] targets. An episode that was cut off bootstraps from its end."""
    returns, later = [], next_values[-1]
    for step, value in zip(reversed(steps), reversed(next_values), strict=True):
        future = np.where(step.ended, value, lam * later + (1 - lam) * value)
        later = step.rewards + gamma * future * ~step.terminals
        returns.append(later)
    return np.float32(returns[::-1])


def train(settings: Settings, run: kerasrl.Run) -> None:
    network = kerasrl.QNetwork(run.network_builder(), kerasrl.ScalarHead())
    adam, envs, rng = kerasrl.Adam(network.weights), run.make_envs(), run.rng("pqn")
    policy = run.make_policy(network.policy_model())
    run.start(policy, network=network, adam=adam, envs=envs, rng=rng)

    def update_graph(observations, actions, targets, learning_rate):
        with tf.GradientTape() as tape:
            q_tm1 = kerasrl.losses.select_actions(network.q_values(observations), actions)
            loss = tf.reduce_mean(tf.square(targets - q_tm1))
        gradients, _ = tf.clip_by_global_norm(tape.gradient(loss, network.weights), 10.0)
        adam.apply(gradients, learning_rate)
        return loss

    xla = run.spec.kind != "image"  # on a CPU, convolutions are faster without it
    q_values = kerasrl.compiled(network.q_values, xla=xla)
    update = kerasrl.compiled(update_graph, xla=xla)

    while run.continues():
        epsilon, observations, actions, steps = settings.exploration(run.step), [], [], []
        for _ in range(settings.rollout_steps):
            observations.append(envs.observations)
            greedy = q_values(envs.observations).argmax(axis=1)
            random = run.spec.random_actions(envs.observations, rng)
            actions.append(np.where(rng.random(envs.num_envs) < epsilon, random, greedy))
            steps.append(envs.step(actions[-1]))

        next_values = [q_values(step.last_observations).max(axis=1) for step in steps]
        targets = lambda_returns(steps, next_values, settings.gamma, settings.q_lambda)
        columns = [np.concatenate(column) for column in (observations, actions, targets)]
        losses = [
            update(*(column[rows] for column in columns), settings.lr(run.step))
            for _ in range(settings.epochs)
            for rows in rng.permutation(targets.size).reshape(settings.minibatches, -1)
        ]
        episodes = [episode for step in steps for episode in step.episodes]
        run.report(targets.size, episodes, {"loss": np.mean(losses), "exploration": epsilon})


agent = kerasrl.Agent("pqn", Settings, train, summary="parallel Q-learning")
