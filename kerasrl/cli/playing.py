"""What the commands that use a trained policy have in common."""

import argparse
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from kerasrl.compute.config import DeviceConfig
from kerasrl.compute.devices import choose_device
from kerasrl.compute.startup import start_tensorflow
from kerasrl.envs.backend import FRAME_SKIP
from kerasrl.envs.config import EnvConfig
from kerasrl.errors import InputError, warn
from kerasrl.machine import available_cores
from kerasrl.policy.files import MODELS, find_model, load, read_info
from kerasrl.settings.fields import Need, group, settings_of
from kerasrl.settings.layers import read_layer, refuse_unused
from kerasrl.settings.versions import SETTINGS_VERSION

if TYPE_CHECKING:
    from kerasrl.envs.task import Task
    from kerasrl.policy.policy import Policy

playing = group("Playing")

ON_ATARI = Need("an Atari game", lambda config: config.is_atari)
HAS_LOGITS = Need("a policy from a2c, ppo or a3c", lambda config: config.has_logits)


@dataclasses.dataclass(kw_only=True)
class PlayConfig(DeviceConfig):
    is_atari: bool = False
    has_logits: bool = False

    seed: int = playing(0, "Decides the games and every random choice.", minimum=0)
    env: str | None = playing(None, "Another environment with the same spaces. Default: the run's.")
    sticky_actions: float | None = playing(
        None,
        "Chance that a frame repeats the last action; 0.25 with no value. Default: the run's.",
        bare=0.25,
        minimum=0,
        maximum=1,
        needs=ON_ATARI,
    )
    levels: bool | None = playing(
        None,
        "Draw sticky actions from the run's levels. Default: the run's, unless --sticky-actions.",
        needs=ON_ATARI,
    )
    max_episode_steps: int | None = playing(
        None, "Cut a game off here. Default: the run's.", minimum=1, maximum=500_000_000
    )
    eval_epsilon: float | None = playing(
        None,
        "Chance of a random action. Default: the run's.",
        minimum=0,
        maximum=1,
        aliases=("epsilon",),
    )
    eval_sample: bool | None = playing(
        None, "Sample actions rather than take the likeliest. Default: the run's.", needs=HAS_LOGITS
    )
    threads: int | None = playing(
        None, "Threads to use. Default: the cores available.", minimum=1, maximum=1024
    )


class Player(NamedTuple):
    config: Any
    task: "Task"
    file: Path

    def load_policy(self) -> "Policy":
        start_tensorflow(self.config.threads)
        choose_device(self.config.device)
        from kerasrl.compute.graphs import xla_allowed

        with xla_allowed(self.config.xla):
            return load(self.file)

    def choices(self) -> dict[str, Any]:
        """How `play` is to choose actions."""
        return {"epsilon": self.config.eval_epsilon, "sample": self.config.eval_sample}

    def describe(self) -> str:
        config = self.config
        choice = "sampled actions" if config.eval_sample else "greedy actions"
        return (
            f"{self.task.describe()}\nModel {self.file}, {choice}, "
            f"epsilon {config.eval_epsilon:g}, seed {config.seed}; whole games, unclipped rewards"
        )


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="A run's folder, or one of its .keras files.")
    parser.add_argument(
        "--model",
        choices=MODELS,
        help="Which of the run's models. Default: final, or best while there is no final one.",
    )


def open_player(args: argparse.Namespace, config_type: type[PlayConfig]) -> Player:
    """The model's own protocol, with the flags over it."""
    file = find_model(Path(args.run), args.model)
    info = read_info(file)
    given = read_layer(
        config_type, {name: getattr(args, name) for name in settings_of(config_type)}
    )
    if info.get("custom_env") and "env" not in given:
        raise InputError(
            f"{file} was trained on an environment passed in from Python ({info['env']}). Name it "
            "with --env MODULE:ID, or use kerasrl.load from Python."
        )
    task = _open_task(info, given)
    own: dict[str, Any] = {name: info[name] for name in ("eval_epsilon", "eval_sample")}
    own["threads"] = available_cores()
    config = config_type(
        **(own | given), is_atari=task.rom is not None, has_logits=info["agent"] != "dqn"
    )
    refuse_unused(config, given)
    found = (list(task.spaces.shape), task.spaces.num_actions)
    expected = (info["observation_shape"], len(info["action_meanings"]))
    if found != expected:
        raise InputError(
            f"{task.config.env} has observations {found[0]} and {found[1]} actions, but the model "
            f"was made for {expected[0]} and {expected[1]}. Choose another --env."
        )
    return Player(config, task, file)


def _open_task(info: dict[str, Any], given: dict[str, Any]) -> "Task":
    """Flags beat what the name after --env implies, which beats the model's own protocol."""
    from kerasrl.envs.gym_task import GymTask
    from kerasrl.envs.lookup import open_task
    from kerasrl.envs.names import find_game

    if "sticky_actions" in given and given.get("levels"):
        raise InputError("--levels sets the sticky actions. Drop it or --sticky-actions.")
    game = find_game(given["env"]) if "env" in given else None
    implied = (
        {} if not game or game.sticky_actions is None else {"sticky_actions": game.sticky_actions}
    )
    protocol = info | implied | given
    if "sticky_actions" in implied | given:
        protocol["levels"] = given.get("levels", False)
    version = SETTINGS_VERSION
    is_atari = game is not None or ("obs_type" in info and "env" not in given)
    if not is_atari and "max_episode_steps" not in given:
        if "replaces_time_limit" not in info:
            version = 1
        elif not info["replaces_time_limit"]:
            protocol["max_episode_steps"] = None
    if is_atari and info["frame_skip"] not in (None, FRAME_SKIP):
        warn(f"The model was trained with a frame skip of {info['frame_skip']}, not {FRAME_SKIP}.")
    settings = read_layer(EnvConfig, {name: protocol.get(name) for name in settings_of(EnvConfig)})
    config = EnvConfig(**settings, settings_version=version)
    # The id of a Gymnasium environment never stands for the Atari game of that name.
    return open_task(config) if is_atari else GymTask(None, config)
