"""The settings of SAC and TD3."""

from kerasrl.actions import BoxActions
from kerasrl.config import recipes
from kerasrl.config.off_policy import ONLINE, OffPolicySettings
from kerasrl.config.run import evaluation, learning
from kerasrl.config.setting import Need, group, override
from kerasrl.errors import InputError
from kerasrl.schedules import Schedule

CONVOLUTIONS = Need(
    "images and a built-in --torso other than mlp", lambda s: s.torso != "mlp" and not s.network
)


class ContinuousSettings(OffPolicySettings):
    action_kinds = ("continuous",)
    recipes = {"task": recipes.CONTINUOUS}

    env = "Pendulum-v1"
    seed = 1
    num_steps = 1_000_000
    hidden = override((256, 256), help="Sizes of the dense layers of the actor and of each critic.")
    mixed_precision = override(False, needs=CONVOLUTIONS)
    batch_size = 256
    learning_starts = override(10_000, help="Steps of random play before the first update.")
    learning_freq = 1
    lr: Schedule = learning(3e-4, "Learning rate, or its schedule.", minimum=0)
    target_tau: float = learning(
        0.005,
        "How far the target networks move to the online ones in an update.",
        above=0,
        maximum=1,
    )
    num_critics: int = learning(
        2, "Critics, of which the lowest gives the target.", minimum=1, maximum=32
    )

    def check(self) -> None:
        super().check()
        if isinstance(actions := self.spec.actions, BoxActions) and not actions.is_bounded.all():
            raise InputError(
                f"{self.env} has actions with infinite bounds, and this agent needs finite ones. "
                "Give its action space bounds, or use ppo."
            )


class SACSettings(ContinuousSettings):
    progress_metrics = ("critic_loss", "mean_q", "entropy", "entropy_coef")

    initial_entropy_coef: float = learning(
        1.0, "Weight of the entropy at the start. It is then tuned.", above=0
    )
    target_entropy: float = learning(
        lambda s: -s.spec.actions.n,
        "The entropy that it is tuned to. Default: minus the action's size.",
    )
    eval_sample: bool = evaluation(False, "Sample actions in evaluation rather than take the mean.")


class TD3Settings(ContinuousSettings):
    progress_metrics = ("critic_loss", "mean_q")

    action_noise: Schedule = group("Exploration")(
        0.1,
        "Deviation of the noise on actions, whose bounds count as -1 and 1.",
        minimum=0,
        needs=ONLINE,
    )
    target_noise: float = learning(
        0.2, "Deviation of the noise on the target's actions.", minimum=0
    )
    target_noise_clip: float = learning(
        0.5, "Limit on that noise.", above=0, needs=Need("--target-noise", lambda s: s.target_noise)
    )
    policy_delay: int = learning(
        2, "Updates of the critics for each of the actor and the targets.", minimum=1
    )
