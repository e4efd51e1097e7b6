"""The agents. Each is a config, a compiled update and a loop."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kerasrl.runs.config import RunConfig

AGENTS = {
    "dqn": "deep Q-learning, up to Rainbow",
    "ppo": "proximal policy optimisation",
    "a2c": "synchronous advantage actor-critic",
    "a3c": "asynchronous advantage actor-critic",
}


def config_type(agent: str) -> "type[RunConfig]":
    found: type[RunConfig] = importlib.import_module(f"{__name__}.{agent}.config").Config
    return found
