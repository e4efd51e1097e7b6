"""How seldom an observation has been seen, by counting its hashes (Tang et al., 2017)."""

import math

import numpy as np

from kerasrl.core.schedules import Schedule
from kerasrl.core.specs import EnvSpec
from kerasrl.core.state import Stateful
from kerasrl.networks.statistics import robust_moments

# Each observation has a hash of each of these lengths. The short ones tell regions apart where no
# observation ever comes twice, and the long ones tell observations that differ in one number.
CODE_BITS = (8, 16, 32, 64)
BUCKET_BITS = 18
TABLE_SHAPE = (len(CODE_BITS), 2**BUCKET_BITS)
LENGTHS = np.arange(len(CODE_BITS))  # with buckets, it indexes such a table
WARM_UP_STEPS = 1_000  # whose observations give each number its centre and scale
MOST_NUMBERS = 1_024  # of one image; a larger one is read at a stride
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing


class Hashes(Stateful):
    """Each bit of a hash says on which side of a random plane an observation lies.

    Until it has warmed up, all observations have the same hashes.
    """

    saved_attributes = ("centres", "inverse_scales", "waiting", "seen")

    def __init__(self, spec: EnvSpec, rng: np.random.Generator) -> None:
        self._spec = spec
        size = self._numbers(np.zeros((1, *spec.shape), spec.dtype)).shape[1]
        self._planes = rng.standard_normal((size, CODE_BITS[-1]), np.float32)
        self._offsets = rng.standard_normal(CODE_BITS[-1], np.float32)
        self._masks = np.array([2**bits - 1 for bits in CODE_BITS], np.uint64)
        self.centres, self.inverse_scales = np.zeros((2, size), np.float32)
        self.waiting, self.seen = list[np.ndarray](), 0

    @property
    def is_warm(self) -> bool:
        return self.seen >= WARM_UP_STEPS

    def buckets(self, observations: np.ndarray) -> np.ndarray:
        """Returns each observation's place in a table, for each length of hash: [B, lengths]."""
        self._fit(numbers := self._numbers(observations))
        standard = ((numbers - self.centres) * self.inverse_scales).clip(-1e4, 1e4)
        sides = standard @ self._planes > self._offsets
        codes = np.packbits(sides, axis=1, bitorder="little").view("<u8") & self._masks
        return np.asarray(codes * _MIXER >> np.uint64(64 - BUCKET_BITS), np.int64)

    def _fit(self, numbers: np.ndarray) -> None:
        if self.is_warm:
            # A number that varies for the first time gets its scale, which changes no earlier hash.
            moves = np.abs(numbers - self.centres).max(axis=0)
            is_new = (self.inverse_scales == 0) & (moves > 1e-30)
            self.inverse_scales[is_new] = 5 / moves[is_new]
            return
        self.waiting.append(numbers)
        self.seen += len(numbers)
        if self.seen >= WARM_UP_STEPS:
            numbers, self.waiting = np.concatenate(self.waiting), []
            ranges = np.ptp(numbers, axis=0)
            means, deviations = robust_moments(numbers.astype(np.float64), ranges)
            self.centres[:] = np.where(ranges > 0, means, numbers[0])
            np.divide(1, deviations, out=self.inverse_scales, where=ranges > 0)

    def _numbers(self, observations: np.ndarray) -> np.ndarray:
        frames, columns = observations[:, -1] if self._spec.stack else observations, []
        for name, field in self._spec.inputs.items():
            x = frames[name] if self._spec.fields else frames
            if field.states:
                x = x[:, None] == np.arange(field.states.start, field.states.stop)
            stride = 1 if field.kind != "image" else -(-math.prod(x.shape[1:]) // MOST_NUMBERS)
            # An odd stride meets every channel and every column in turn, nearly always.
            columns.append(x.reshape(len(x), -1)[:, :: stride | 1])
        return np.concatenate(columns, axis=1, dtype=np.float32)


class NoveltyBonus(Stateful):
    """A reward for reaching seldom seen observations, in units of ordinary returns.

    An observation counts and pays once an episode, or it would pay to pace between two rare ones
    (Zhang et al., 2021).
    """

    saved_attributes = ("hashes", "counts", "is_seen", "steps")
    # What an observation pays at a weight of 1. A larger bonus overpowers that for entropy, and
    # the policy settles on the first way that it finds to see new things.
    NEW_IN_EPISODE, NEW_IN_RUN = 0.01, 0.03

    def __init__(self, hashes: Hashes, weight: Schedule, num_envs: int) -> None:
        self.hashes, self._weight = hashes, weight
        self.counts, self.steps = np.zeros(TABLE_SHAPE, np.uint32), 0
        self.is_seen = np.zeros((num_envs, 2**BUCKET_BITS), bool)  # in the episode under way

    def __call__(self, observations: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """Counts a rollout's observations, and returns their bonuses: [envs, steps].

        The mean of those is 0, or it would pay to put off the end of an episode.
        """
        buckets = self.hashes.buckets(np.concatenate(list(observations))).reshape(*ended.shape, -1)
        is_first = self._first_in_episode(buckets[..., -1], ended) & self.hashes.is_warm
        np.add.at(self.counts, (LENGTHS, buckets[is_first]), 1)
        rarity = (1 / np.sqrt(np.maximum(self.counts[LENGTHS, buckets], 1))).mean(axis=-1)
        bonus = is_first * (self.NEW_IN_EPISODE + self.NEW_IN_RUN * rarity)
        self.steps += ended.size
        return np.asarray(self._weight(self.steps) * (bonus - bonus.mean()))

    def _first_in_episode(self, buckets: np.ndarray, ended: np.ndarray) -> np.ndarray:
        is_first, envs = np.zeros(ended.shape, bool), np.arange(len(ended))
        for step, bucket in enumerate(buckets.T):
            is_first[:, step] = ~self.is_seen[envs, bucket]
            self.is_seen[envs, bucket] = True
            self.is_seen[ended[:, step]] = False
        return is_first
