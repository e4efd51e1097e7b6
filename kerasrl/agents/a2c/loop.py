"""Synchronous advantage actor-critic (Mnih et al., 2016)."""

from kerasrl.agents.actor_critic.learner import ActorCriticLearner
from kerasrl.agents.actor_critic.loop import train_on_policy
from kerasrl.agents.actor_critic.losses import A2CLoss
from kerasrl.compute.optimizers import RMSProp
from kerasrl.config.actor_critic import A2CSettings
from kerasrl.networks.actor_critic import ActorCritic
from kerasrl.replay.rollout import Rollout
from kerasrl.training.run import Run

# How far an update moved the policy takes another forward pass to measure.
UPDATES_BETWEEN_KL = 50


def train(settings: A2CSettings, run: Run) -> None:
    network = ActorCritic(
        run.network_builder(settings.initialization), settings.lstm_units, settings.shared_torso
    )
    loss, rng = A2CLoss(settings.value_coef, settings.entropy_coef), run.rng("learner")
    rmsprop = RMSProp(
        network.weights, settings.rmsprop_decay, settings.rmsprop_epsilon, settings.rmsprop_style
    )
    learner = ActorCriticLearner(network, loss, rmsprop, rng, settings.lr, settings.max_grad_norm)

    def learn_from(rollout: Rollout) -> dict[str, float]:
        if settings.standardize_advantages:
            rollout = rollout.with_standard_advantages()
        metrics = learner.update(rollout, run.step)
        if run.step // settings.batch_size % UPDATES_BETWEEN_KL == 0:
            metrics["approx_kl"] = learner.divergence(rollout)
        return metrics

    train_on_policy(settings, run, learner, learn_from)
