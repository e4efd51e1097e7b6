"""The loop that PPO and A2C share."""

from collections.abc import Callable

import numpy as np

from kerasrl.agents.actor_critic.collector import RolloutCollector
from kerasrl.agents.actor_critic.learner import ActorCriticLearner
from kerasrl.config.actor_critic import A2CSettings, PPOSettings
from kerasrl.networks.rank import ranks_of
from kerasrl.replay.rollout import Rollout
from kerasrl.schedules import periods_between
from kerasrl.training.run import Run


def train_on_policy(
    settings: PPOSettings | A2CSettings,
    run: Run,
    learner: ActorCriticLearner,
    learn_from: Callable[[Rollout], dict[str, float]],
) -> None:
    """Collects a rollout and learns from it, over and over."""
    network, steps = learner.network, settings.num_envs * settings.rollout_steps
    returns = (settings.rollout_steps, settings.gamma, settings.gae_lambda)
    collector = RolloutCollector(network, run.make_envs(), run.rng("actor"), *returns)
    policy = run.make_policy(network.policy_model(), eval_sample=settings.eval_sample)
    run.start(policy, learner=learner, actor=collector)

    while run.continues():
        rollout, episodes = collector.collect()
        metrics = learn_from(rollout)
        metrics["explained_variance"] = rollout.explained_variance()
        metrics["updates"] = run.step // steps + 1
        if periods_between(run.step, run.step + steps, settings.rank_freq):
            metrics |= ranks_of(network.torso, np.concatenate(list(rollout.observations)))
        run.report(steps, episodes, metrics)
