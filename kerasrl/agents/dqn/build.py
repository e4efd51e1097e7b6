"""Builds DQN's network, learner and explorer, as the settings describe them."""

from typing import Any

import numpy as np

from kerasrl.agents.dqn.explorers import Boltzmann, EpsilonGreedy, Explorer, ParameterNoise
from kerasrl.agents.dqn.heads import WideCategoricalHead
from kerasrl.agents.dqn.learner import QLearner, SaturationWatch
from kerasrl.agents.dqn.losses import AdvantageLearning, Conservative, Loss, Munchausen, QLearning
from kerasrl.agents.dqn.network import ORDINARY_RETURN, QNetwork
from kerasrl.agents.dqn.novelty import NoveltySeeker
from kerasrl.agents.dqn.settings import DQNSettings
from kerasrl.networks.novelty import Hashes
from kerasrl.networks.optimizers import Adam
from kerasrl.policy.policy import Policy
from kerasrl.training.run import Run

SUPPORT_MARGIN = 1.5  # how far a fitted support reaches beyond the largest return, at least


def build_learner(
    settings: DQNSettings, run: Run, examples: np.ndarray | None = None
) -> tuple[QLearner, Policy]:
    """Returns the learner and its policy. Offline, `examples` are observations to scale by."""
    network = _build_network(settings, run, examples)
    optimizer = run.users_optimizer(network.weights, network.model.body.trainable_variables)
    penalties = settings.weight_decay, settings.input_lasso
    learner = QLearner(
        network,
        build_loss(settings, run.part("loss")),
        optimizer or Adam(network.weights, settings.adam_epsilon, settings.adam_style, *penalties),
        run.rng("learner"),
        learning_rate=settings.lr,
        max_grad_norm=settings.max_grad_norm,
        target_tau=settings.target_tau,
        average_updates=settings.average_updates,
        random_shift=settings.random_shift,
        overlap=settings.overlap,
    )
    run.scaler.before_change += [learner.wait, network.model.note_change]
    if run.part("loss") or not network.is_built_in:
        learner.trace_loss()
    if settings.may_outgrow_support:
        learner.watch = SaturationWatch(network)
    policy = run.make_policy(
        network.policy_model(),
        constants=network.head.constants(),
        eval_epsilon=settings.eval_epsilon,
    )
    return learner, policy


def build_loss(settings: DQNSettings, users_loss: Loss | None = None) -> Loss:
    loss = users_loss or QLearning(settings.double_q)
    if settings.munchausen:
        loss = Munchausen(settings.munchausen_tau, settings.munchausen_alpha)
    if settings.advantage_learning:
        loss = AdvantageLearning(loss, settings.advantage_learning)
    return Conservative(loss, settings.cql_weight) if settings.cql else loss


def build_explorer(settings: DQNSettings, run: Run, network: QNetwork) -> Explorer:
    """Returns the user's explorer or a built-in one, attached to the network."""
    explorer: Explorer = run.part("explorer") or _built_in_explorer(settings)
    if settings.novelty:
        hashes = Hashes(run.spec, run.rng("novelty"))
        explorer = NoveltySeeker(explorer, hashes, settings.novelty, settings.num_envs)
    if network.is_built_in and not network.acts_at_random:
        network.steps_between_updates = settings.learning_freq
    explorer.attach(network, run.rng("exploration"))
    return explorer


def _build_network(settings: DQNSettings, run: Run, examples: np.ndarray | None) -> QNetwork:
    head, largest_return = run.part("head"), None
    if settings.head == "categorical" and settings.normalize_rewards:
        head = WideCategoricalHead(settings.nb_atoms, settings.tail_atoms)
        largest_return = head.support[-1] / SUPPORT_MARGIN
    initialization: Any = settings.weight_init or ("fan_in" if settings.noisy else "glorot")
    network = QNetwork(
        run.network_builder(initialization, examples),
        head,
        dueling=settings.dueling,
        shared_streams=settings.shared_streams,
        noisy=settings.noisy,
        averaged=settings.average_updates > 0,
        acting_fractions=settings.acting_fractions,
    )
    network.value_scale.use(ORDINARY_RETURN, largest_return)
    return network


def _built_in_explorer(settings: DQNSettings) -> Explorer:
    if settings.boltzmann:
        return Boltzmann(settings.boltzmann)
    basics = (settings.exploration, settings.num_envs, settings.exploration_repeats)
    if settings.param_noise:
        periods = (settings.param_noise_update_freq, settings.param_noise_reset_freq)
        return ParameterNoise(*basics, *periods)
    return EpsilonGreedy(*basics)
