"""The sizes of observations and of returns, measured so that no single sample can set them."""

import numpy as np

# A number is ordinary within this many times the distance that nine in ten keep from their median.
ORDINARY_DISTANCES = 10
# That distance counts as at most this many deviations, which keeps sparse features moderate.
SPARSE_DEVIATIONS = 5
FLOAT32_RESOLUTION = 1e-6
# A size of reward is real once it has been paid in this many different stretches of steps.
RECURRENCES, STRETCH_STEPS = 3, 32


def robust_moments(sample: np.ndarray, ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean and the deviation of each column's ordinary values.

    Args:
        sample: [N, columns].
        ranges: [columns], how far each has varied in all. It gives the deviation of a column that
            varies too rarely for the sample to show.
    """
    distances = np.abs(sample - np.quantile(sample, 0.5, axis=0, method="lower"))
    ordered = np.sort(distances, axis=0)
    # Counting each value once sees through a code such as -9999, however often it comes.
    typical = np.minimum(
        _ninth_decile(ordered, ordered > 0),
        _ninth_decile(ordered, np.diff(ordered, axis=0, prepend=0) > 0),
    )
    typical = np.where(typical > 0, typical, ranges)
    is_ordinary = distances <= ORDINARY_DISTANCES * typical
    means = sample.mean(axis=0, where=is_ordinary)
    floors = np.maximum(typical / SPARSE_DEVIATIONS, FLOAT32_RESOLUTION * np.abs(means))
    return means, np.maximum(sample.std(axis=0, where=is_ordinary), floors)


def return_sizes(rewards: np.ndarray, terminals: np.ndarray, gamma: float) -> tuple[float, float]:
    """Returns the size of ordinary discounted returns, and that of the largest.

    No reward counts for more than the largest that has recurred. Both are 0 if nothing was paid.

    Args:
        rewards: [steps, environments].
        terminals: The same shape. A return runs on over a time limit, as values do.
        gamma: The discount.
    """
    stretches = np.arange(0, len(rewards), STRETCH_STEPS)
    peaks = np.maximum.reduceat(np.abs(rewards).max(axis=1), stretches)
    if not peaks.any():
        return 0.0, 0.0
    recurring = np.sort(peaks[peaks > 0])[-RECURRENCES:][0]
    sizes = np.abs(discounted_returns(rewards.clip(-recurring, recurring), terminals, gamma))
    largest = float(sizes.max())
    return min(3 * float(np.quantile(sizes[sizes > 0], 0.9)), largest), largest


def discounted_returns(rewards: np.ndarray, terminals: np.ndarray, gamma: float) -> np.ndarray:
    """Returns what follows each step, to about a thousandth. All are [steps, environments]."""
    returns, discounts, reach = rewards.astype(np.float64), gamma * ~terminals, 1
    while reach < len(returns) and discounts[:-reach].max() > 1e-3:  # each pass sums twice as far
        returns[:-reach] += discounts[:-reach] * returns[reach:]
        discounts[:-reach] *= discounts[reach:]
        reach *= 2
    return returns


def _ninth_decile(ordered: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns it for each sorted column, among the entries that count; 0 if none does."""
    ranks = counts.cumsum(axis=0)
    places = (ranks > np.floor(0.9 * (ranks[-1] - 1))).argmax(axis=0)
    return np.take_along_axis(ordered, places[None], axis=0).ravel()
