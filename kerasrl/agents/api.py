"""The `learn()` function, which has the same shape for every agent."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import keras

    from kerasrl.agents.launch import ConfigSource
    from kerasrl.envs.task import EnvSource
    from kerasrl.policy.policy import Policy
    from kerasrl.runs.progress import Callback, StoppingCriterion


class Trainer:
    def __init__(self, agent: str) -> None:
        self._agent = agent

    def learn(
        self,
        env: "EnvSource | None" = None,
        *,
        network: "keras.Model | None" = None,
        optimizer: "keras.optimizers.Optimizer | None" = None,
        config: "ConfigSource" = None,
        callbacks: "Iterable[Callback] | None" = None,
        stopping_criterion: "StoppingCriterion | None" = None,
        **settings: Any,
    ) -> "Policy":
        """Train an agent and return its policy.

        Args:
            env: A name, a `gymnasium.Env`, or a function that makes one. By default the config's.
            network: A torso from unscaled observations to features. It is trained in place.
            optimizer: For DQN, in place of Adam. It keeps its own rate unless `lr` is also given.
            config: A preset's name, a TOML or `args.json` file, or a dict.
            callbacks: Each is called with the `Progress` after every step or rollout.
            stopping_criterion: Ends the run when it returns True for the `Progress`.
            **settings: Any of docs/settings.md. They take precedence over `config`.
        """
        from kerasrl.agents.launch import launch  # not before it is needed: it loads the emulator

        return launch(
            self._agent,
            env,
            config,
            settings,
            network=network,
            optimizer=optimizer,
            callbacks=callbacks,
            stopping_criterion=stopping_criterion,
        ).policy
