"""Running statistics of observations and returns, which a network keeps among its weights."""

import numpy as np
import tensorflow as tf

from kerasrl.networks.inputs import RUNNING
from kerasrl.networks.network import Network
from kerasrl.networks.value_scale import ValueScale
from kerasrl.state import State

# How many observations the statistics of `init_from` count for.
INHERITED_COUNT = 100_000
# A number that has not moved yet is divided by this fraction of its size, where float32 is exact.
RELATIVE_FLOOR, VARIANCE_FLOOR = 1e-4, 1e-20


class Normalizer:
    """Gathers statistics in NumPy, and hands them to the network in `publish`.

    The unit of values is the largest discounted return so far, over `value_range`. Unlike a
    standard deviation, that bounds the values, and stays put when rewards are sparse.

    Attributes:
        statistics: The largest return, the count of observations, and then means and variances.
    """

    def __init__(
        self, network: Network, scale: ValueScale, gamma: float, value_range: float
    ) -> None:
        self._spec, self._scale, self._gamma, self._range = (
            network.spec,
            scale.variable,
            gamma,
            value_range,
        )
        self._layers = {
            layer.name.removeprefix(RUNNING): layer
            for layer in network.inputs.layers
            if layer.name.startswith(RUNNING)
        }
        moments = [
            np.concatenate([[], *(x.get_weights()[i] for x in self._layers.values())])
            for i in (0, 1)
        ]
        self.scale = 1.0 if self._scale is None else float(self._scale[0, 0])
        largest = 0.0 if self.scale == 1 else self.scale * value_range
        count = INHERITED_COUNT if moments[0].any() else 0
        self.statistics = np.concatenate([[largest, count], *moments])
        self._returns = np.zeros(1)

    @property
    def is_active(self) -> bool:
        return bool(self._layers) or self._scale is not None

    @property
    def has_new_scale(self) -> bool:
        """Whether the returns have outgrown the published unit."""
        return bool(self.statistics[0] > 1.2 * self._range * self.scale)

    def observe_rewards(self, rewards: np.ndarray, terminals: np.ndarray) -> None:
        """Takes one step of each environment. A return runs on over a time limit, as values do."""
        if self._scale is not None:
            returns = self._gamma * self._returns + rewards
            self.statistics[0] = max(self.statistics[0], np.abs(returns).max())
            self._returns = returns * ~terminals

    def observe(self, observations: np.ndarray) -> None:
        """Adds a batch of observations to the means and variances."""
        if not self._layers:
            return
        rows = [
            (observations[name] if self._spec.fields else observations).reshape(
                -1, layer.moving_mean.shape[0]
            )
            for name, layer in self._layers.items()
        ]
        means, variances = self.statistics[2:].reshape(2, -1)
        self.statistics[1] += len(observations)
        weight = len(observations) / self.statistics[1]
        shift = np.concatenate([x.mean(axis=0, dtype=np.float64) for x in rows]) - means
        within = np.concatenate([x.var(axis=0, dtype=np.float64) for x in rows])
        variances[:] = (1 - weight) * (variances + weight * shift**2) + weight * within
        means += weight * shift

    def publish(self) -> None:
        """Gives the network the statistics. No graph may be running meanwhile."""
        largest, count = self.statistics[:2]
        if (
            self._scale is not None
            and largest
            and self.scale != (scale := float(np.float32(largest / self._range)))
        ):
            self.scale = scale
            self._scale.assign([[scale]])
        means, variances = self.statistics[2:].reshape(2, -1)
        variances = variances + (RELATIVE_FLOOR * means) ** 2 + VARIANCE_FLOOR
        start = 0
        for layer in self._layers.values() if count else ():
            part = slice(start, start := start + layer.moving_mean.shape[0])
            layer.moving_mean.value.assign(tf.constant(means[part], tf.float32))
            layer.moving_variance.value.assign(tf.constant(variances[part], tf.float32))

    def get_state(self) -> State:
        return {"statistics": self.statistics, "returns": self._returns, "scale": self.scale}

    def set_state(self, state: State) -> None:
        self.statistics, self._returns, self.scale = (
            state["statistics"],
            state["returns"],
            state["scale"],
        )
        if self._scale is not None:
            self._scale.assign([[self.scale]])
