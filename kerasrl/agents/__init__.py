"""The agents. Each is a config, a compiled update and a loop."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kerasrl.runs.config import RunConfig

AGENTS = {
    "dqn": "deep Q-learning, up to Rainbow",
}


def config_type(agent: str) -> "type[RunConfig]":
    found: type[RunConfig] = importlib.import_module(f"{__name__}.{agent}.config").Config
    return found
