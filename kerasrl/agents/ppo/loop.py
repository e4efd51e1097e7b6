"""Proximal policy optimisation (Schulman et al., 2017)."""

import numpy as np

from kerasrl.agents.common.on_policy.collector import diagnostics, make_collector
from kerasrl.agents.common.on_policy.learner import ActorCriticLearner
from kerasrl.agents.common.on_policy.network import build_network
from kerasrl.agents.ppo.losses import PPOLoss
from kerasrl.agents.ppo.settings import PPOSettings
from kerasrl.networks.novelty import Hashes, NoveltyBonus
from kerasrl.networks.optimizers import Adam
from kerasrl.training.run import Run


def train(settings: PPOSettings, run: Run) -> None:
    """Builds PPO's network and learner, and runs its training loop."""
    network, policy = build_network(settings, run)
    loss = PPOLoss(settings.value_coef, settings.entropy_coef, settings.clip)
    optimizer = run.users_optimizer(network.weights, network.trainable_variables)
    optimizer, rng = optimizer or Adam(network.weights, settings.adam_epsilon), run.rng("learner")
    learner = ActorCriticLearner(network, loss, optimizer, rng, settings.lr, settings.max_grad_norm)
    collector = make_collector(settings, network, run.make_envs(), run.rng("actor"))
    if settings.novelty:
        hashes = Hashes(run.spec, run.rng("novelty"))
        collector.novelty = NoveltyBonus(hashes, settings.novelty, settings.num_envs)
    run.start(policy, learner=learner, actor=collector)

    while run.continues():  # which also evaluates and saves
        rollout, episodes = collector.collect()
        network.update_statistics(rollout)

        standardized = rollout.with_standard_advantages(settings.least_advantage(run.step))
        sequences = standardized.in_sequences(settings.sequence_length)
        orders = [rng.permutation(len(sequences.actions)) for _ in range(settings.epochs)]
        minibatches = np.reshape(orders, (settings.epochs * settings.minibatches, -1))
        metrics = learner.update_on_each(sequences, minibatches, run.step)

        metrics |= diagnostics(network, rollout, run.step, settings.rank_freq)
        run.report(rollout.size, episodes, metrics)
