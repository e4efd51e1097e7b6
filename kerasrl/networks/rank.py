"""Effective rank (Kumar et al., 2021), which shows when a network's features collapse."""

import numpy as np

from kerasrl.networks.network import Network

RANK_BATCH = 1024  # a batch's rank is at most its size, so this exceeds the usual 512 features


def effective_rank(matrix: np.ndarray) -> int:
    """Returns the fewest singular values that hold 99% of their sum."""
    sums = np.linalg.svd(matrix.astype(np.float64), compute_uv=False).cumsum()
    return int(np.searchsorted(sums, 0.99 * sums[-1] * (1 - 1e-12))) + 1 if sums[-1] else 0


def ranks_of(network: Network, observations: np.ndarray) -> dict[str, float]:
    """Returns the ranks of the last hidden layer's outputs and the first dense layer's weights."""
    ranks = {"feature_rank": float(effective_rank(network.features(observations[:RANK_BATCH])))}
    if dense_layers := network.dense_layers():
        kernel = network.weights[dense_layers[0][0]]
        ranks["weight_rank"] = float(effective_rank(kernel.numpy()))
    return ranks
