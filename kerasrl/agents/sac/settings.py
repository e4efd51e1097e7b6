"""SAC's settings."""

from kerasrl.agents.common.off_policy.settings import CONTINUOUS, ContinuousSettings
from kerasrl.config.run import evaluation, learning

# Values travel back only as fast as the targets follow, so the paper's 0.005 starts slowly.
TASK = CONTINUOUS | {"target_tau": lambda s: 0.005 if s.offline else 0.02}


class SACSettings(ContinuousSettings):
    recipes = {"task": TASK}
    progress_metrics = ("critic_loss", "mean_q", "entropy", "entropy_coef")

    initial_entropy_coef: float = learning(
        1.0, "Weight of the entropy at the start. It is then tuned.", above=0
    )
    target_entropy: float = learning(
        lambda s: -s.spec.actions.n,
        "The entropy that it is tuned to. Default: minus the action's size.",
    )
    eval_sample: bool = evaluation(False, "Sample actions in evaluation rather than take the mean.")
