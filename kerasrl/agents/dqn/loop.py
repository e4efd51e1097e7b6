"""Deep Q-learning (Mnih et al., 2015): the parts that the settings describe."""

import functools
from typing import Any

import numpy as np

from kerasrl.agents.dqn.explorers import Boltzmann, EpsilonGreedy, Explorer, ParameterNoise
from kerasrl.agents.dqn.learner import QLearner
from kerasrl.agents.dqn.losses import AdvantageLearning, Conservative, Loss, Munchausen, QLearning
from kerasrl.agents.dqn.saturation import SaturationWatch
from kerasrl.agents.off_policy import train_offline, train_online
from kerasrl.compute.optimizers import Adam, KerasOptimizer, Optimizer
from kerasrl.config.dqn import DQNSettings
from kerasrl.networks.heads import WideCategoricalHead
from kerasrl.networks.inputs import example_observations
from kerasrl.networks.q_network import ORDINARY_RETURN, QNetwork
from kerasrl.policy.policy import Policy
from kerasrl.replay.uniform import Batch
from kerasrl.training.run import Run

SUPPORT_MARGIN = 1.5  # how far a fitted support reaches beyond the largest return, at least


def train(settings: DQNSettings, run: Run) -> None:
    if settings.offline:
        train_offline(settings, run, functools.partial(build, settings, run))
        return
    learner, policy = build(settings, run)
    explorer = run.part("explorer") or make_explorer(settings)
    if learner.network.is_built_in and not learner.network.acts_at_random:
        learner.network.steps_between_updates = settings.learning_freq
    explorer.attach(learner.network, run.rng("exploration"))
    train_online(settings, run, learner, policy, explorer)


def build(
    settings: DQNSettings, run: Run, examples: np.ndarray | None = None
) -> tuple[QLearner, Policy]:
    head = run.part("head")
    if settings.head == "categorical" and settings.normalize_rewards:
        head = WideCategoricalHead(settings.nb_atoms, settings.tail_atoms)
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
    is_wide = isinstance(head, WideCategoricalHead)
    network.value_scale.use(ORDINARY_RETURN, head.support[-1] / SUPPORT_MARGIN if is_wide else None)
    optimizer: Optimizer
    if (own := run.part("optimizer")) is None:
        optimizer = Adam(network.weights, settings.adam_epsilon, settings.adam_style)
    else:
        originals = network.model.body.trainable_variables
        optimizer = KerasOptimizer(own, network.weights, originals, own_rate=settings.lr is None)
    learner = QLearner(
        network,
        make_loss(settings, run.part("loss")),
        optimizer,
        run.rng("learner"),
        learning_rate=settings.lr,
        max_grad_norm=settings.max_grad_norm,
        target_update_freq=0 if settings.target_tau else settings.target_update_freq,
        target_tau=settings.target_tau,
        average_updates=settings.average_updates,
        random_shift=settings.random_shift,
        overlap=settings.overlap,
    )
    if run.part("loss") or not network.is_built_in:
        observations = example_observations(run.spec)
        actions = np.zeros((len(observations), *run.spec.actions.shape), np.int32)
        ones = np.ones(len(observations), np.float32)
        learner.check(Batch(observations, actions, ones, ones, observations, ones))
    is_fixed = settings.head == "categorical" and not settings.normalize_rewards
    if is_fixed and (not settings.clip_rewards or {"vmin", "vmax"} & {*settings.given}):
        learner.watch = SaturationWatch(network, head)
    about = {"constants": network.head.constants(), "eval_epsilon": settings.eval_epsilon}
    return learner, run.make_policy(network.policy_model(), **about)


def make_loss(settings: DQNSettings, own: Loss | None = None) -> Loss:
    loss = own or QLearning(settings.double_q)
    if settings.munchausen:
        loss = Munchausen(settings.munchausen_tau, settings.munchausen_alpha)
    if settings.advantage_learning:
        loss = AdvantageLearning(loss, settings.advantage_learning)
    return Conservative(loss, settings.cql_weight) if settings.cql else loss


def make_explorer(settings: DQNSettings) -> Explorer:
    if settings.boltzmann:
        return Boltzmann(settings.boltzmann)
    basics = (settings.exploration, settings.num_envs, settings.exploration_repeats)
    if settings.param_noise:
        periods = (settings.param_noise_update_freq, settings.param_noise_reset_freq)
        return ParameterNoise(*basics, *periods)
    return EpsilonGreedy(*basics)
