"""Sampling in proportion to weights that keep changing."""

import numpy as np

# A wide tree is shallow, and NumPy's cost is per level rather than per node.
FAN_OUT = 32


class SumTree:
    """Each node is the sum of its children. Sums are recomputed, so errors never build up."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._levels: list[np.ndarray] = []  # leaves first; each [nodes / FAN_OUT, FAN_OUT]
        while not self._levels or size > 1:
            size = -(-size // FAN_OUT)
            self._levels.append(np.zeros((size, FAN_OUT)))

    @property
    def leaves(self) -> np.ndarray:
        return self._levels[0].reshape(-1)[: self.size]

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, indices: np.ndarray, weights: np.ndarray | float) -> None:
        """Sets the weights of leaves.

        Of repeated indices the last one counts.
        """
        if not np.all(np.isfinite(weights) & (np.asarray(weights) >= 0)):
            raise ValueError("A priority must be finite and not negative.")
        for level in self._levels:
            level.reshape(-1)[indices] = weights
            indices = indices // FAN_OUT
            weights = level[indices].sum(axis=1)

    def set_all(self, weights: np.ndarray) -> None:
        for level in self._levels:
            level.reshape(-1)[: len(weights)] = weights
            weights = level.sum(axis=1)

    def find(self, shares: np.ndarray) -> np.ndarray:
        """Returns the leaf at each share, in [0, 1), of the total weight. Never one of weight 0."""
        if self.total <= 0:
            raise ValueError("There is nothing to sample.")
        remaining, rows = shares * self.total, np.arange(len(shares))
        nodes = np.zeros(len(shares), np.int64)
        for level in reversed(self._levels):
            children = level[nodes]
            ends = children.cumsum(axis=1)
            # Rounding may carry a share past either end of its node.
            remaining = remaining.clip(0, np.nextafter(ends[:, -1], 0))
            chosen = (ends > remaining[:, None]).argmax(axis=1)
            remaining = remaining - (ends[rows, chosen] - children[rows, chosen])
            nodes = nodes * FAN_OUT + chosen
        return nodes
