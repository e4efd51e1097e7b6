"""What a Q-network predicts for each action. To add a head, write its module and name it here."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kerasrl.networks.heads.base import Head

# Named rather than imported, so that settings can be read without loading TensorFlow.
HEADS = {
    "categorical": "CategoricalHead",
    "quantile": "QuantileHead",
    "scalar": "ScalarHead",
}


def make_head(config: Any) -> "Head":
    module = importlib.import_module(f"{__name__}.{config.head}")
    head: Head = getattr(module, HEADS[config.head]).from_config(config)
    return head
