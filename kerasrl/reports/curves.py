"""Learning curves of several runs, on one axis."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kerasrl.reports.records import RunRecord

POINTS = 100
WINDOW_SHARE, MAX_WINDOW = 0.1, 100


class Band(NamedTuple):
    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def curve_of(run: RunRecord, axis: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns a trailing mean of training games; the evaluations, if the run played none."""
    log = run.games if len(run.games.scores) else run.evaluations
    window = min(MAX_WINDOW, int(WINDOW_SHARE * len(run.games.scores)) + 1)
    ends = np.arange(1, len(log.scores) + 1)
    starts, sums = np.maximum(ends - window, 0), np.concatenate([[0], log.scores.cumsum()])
    x, means = getattr(log, axis), (sums[ends] - sums[starts]) / (ends - starts)
    is_last_at_x = np.append(x[1:] > x[:-1], True)[: len(x)]
    return x[is_last_at_x], means[is_last_at_x]


def band_of(runs: Sequence[RunRecord], axis: str) -> Band | None:
    """Returns the mean, lowest and highest of the runs, over the stretch that all of them cover."""
    curves = [curve for run in runs if len((curve := curve_of(run, axis))[0])]
    if not curves:
        return None
    start, end = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    grid = np.linspace(start, end, POINTS) if start < end else np.array([start])
    scores = np.array([np.interp(grid, *curve) for curve in curves])
    return Band(grid, scores.mean(axis=0), scores.min(axis=0), scores.max(axis=0))
