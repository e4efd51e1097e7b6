"""What the workers share, without locks: weights, RMSProp's statistics and the step count."""

import multiprocessing.sharedctypes
from collections.abc import Sequence

import numpy as np


class SharedParameters:
    """The memory has no name in the system, so it is freed with the last process that maps it."""

    def __init__(self, size: int, num_workers: int, statistics: Sequence[float] = (0,)) -> None:
        self._statistics = multiprocessing.sharedctypes.RawArray("d", statistics)
        self._floats = multiprocessing.sharedctypes.RawArray("f", 2 * size)
        self._counts = multiprocessing.sharedctypes.RawArray("q", num_workers + 1)

    @property
    def weights(self) -> np.ndarray:
        weights: np.ndarray = np.ctypeslib.as_array(self._floats).reshape(2, -1)[0]
        return weights

    @property
    def mean_squares(self) -> np.ndarray:
        squares: np.ndarray = np.ctypeslib.as_array(self._floats).reshape(2, -1)[1]
        return squares

    @property
    def statistics(self) -> np.ndarray:
        """A `Scaler`'s. The first worker fits them, and the others follow."""
        return np.ctypeslib.as_array(self._statistics)

    @property
    def step(self) -> int:
        return int(sum(self._counts))

    def count(self, worker: int, steps: int) -> None:
        """Counts steps.

        Each worker adds to a slot of its own, so no step is lost. Slot -1 is for past steps.
        """
        self._counts[worker] += steps

    def steps_of(self, worker: int) -> int:
        return int(self._counts[worker])

    def apply(
        self, gradient: np.ndarray, learning_rate: float, decay: float, epsilon: float
    ) -> None:
        """Takes an RMSProp step.

        m = decay m + (1 - decay) g^2, then w -= learning_rate g / sqrt(m + epsilon).
        """
        weights, squares = self.weights, self.mean_squares
        work = np.square(gradient)
        work -= squares
        work *= 1 - decay
        work += squares
        np.abs(work, out=work)  # a race with another worker may leave it just below 0
        squares[:] = work
        work += epsilon
        np.sqrt(work, out=work)
        np.divide(gradient, work, out=work)
        work *= learning_rate
        weights -= work


def flatten(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([array.ravel() for array in arrays])
