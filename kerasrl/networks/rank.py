"""Effective rank (Kumar et al., 2021), which shows when a network's features collapse."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from kerasrl.settings.fields import group

if TYPE_CHECKING:
    from kerasrl.networks.network import Network

SHARE = 0.99
RANK_BATCH = 1024  # a batch's rank is at most its size, so this exceeds the usual 512 features


@dataclasses.dataclass(kw_only=True)
class RankConfig:
    rank_freq: int = group("Evaluation and progress")(
        0,
        "Steps between measurements of the effective rank of weights and features; 0 for none.",
        minimum=0,
        may_change=True,
    )


def effective_rank(matrix: np.ndarray) -> int:
    """The fewest singular values that hold 99% of their sum."""
    held = np.linalg.svd(matrix.astype(np.float64), compute_uv=False).cumsum()
    return int(np.searchsorted(held, SHARE * held[-1] * (1 - 1e-12))) + 1 if held[-1] else 0


def ranks_of(network: "Network", observations: np.ndarray) -> dict[str, float]:
    """Of the last hidden layer's outputs, and of the first dense layer's weights."""
    ranks = {"feature_rank": float(effective_rank(network.features(observations[:RANK_BATCH])))}
    for kernel, _ in network.dense_layers()[:1]:
        ranks["weight_rank"] = float(effective_rank(network.weights[kernel].numpy()))
    return ranks
