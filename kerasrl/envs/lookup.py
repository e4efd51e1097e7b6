"""From what the user names or passes to a task."""

from collections.abc import Callable

from kerasrl.envs.atari_task import AtariTask
from kerasrl.envs.config import EnvConfig
from kerasrl.envs.generic import Env
from kerasrl.envs.gym_task import GymTask
from kerasrl.envs.names import find_game
from kerasrl.envs.task import Task


def open_task(config: EnvConfig, source: Env | Callable[[], Env] | None = None) -> Task:
    """The task that `source`, or else `config.env`, stands for.

    The settings of `config` that depend on the environment are filled in.
    """
    if source is None and (game := find_game(config.env)):
        return AtariTask(game, config)
    return GymTask(source, config)
