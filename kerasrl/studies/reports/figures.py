"""A study's figures, as PNG."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib.ticker
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from kerasrl.studies.reports.records import RunRecord
from kerasrl.studies.reports.statistics import Estimate
from kerasrl.studies.reports.study import AGGREGATES, Study
from kerasrl.studies.reports.tables import printable

DPI = 200
SOFTWARE = "kerasrl"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a name is a dollar
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}
_BANDS = (
    "A trailing mean of training games. Lines are means over seeds, and bands reach from the "
    "lowest seed to the highest. A thin dotted line is a run that did not finish. Circles "
    "are evaluations."
)


class Chart(NamedTuple):
    name: str
    title: str
    caption: str
    png: bytes
    width: int  # on a page, in CSS pixels


def charts_of(study: Study) -> list[Chart]:
    pictures = []
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, title, caption, figure in _figures(study):
            # The box grows to fit a legend of long names.
            options: dict[str, Any] = {"bbox_inches": "tight", "metadata": {"Software": SOFTWARE}}
            figure.savefig(png := io.BytesIO(), format="png", dpi=DPI, **options)
            width = round(105 * figure.get_tightbbox().width)
            pictures.append(Chart(name, title, caption, png.getvalue(), width))
    return pictures


def _figures(study: Study) -> Iterator[tuple[str, str, str, Figure]]:
    if study.aggregates:
        count = len(study.normalized_games)
        games = f"Over {count} game{'s' * (count > 1)}, with 95% stratified bootstrap intervals."
        scale = f"0 is random play and 1 the human tester. {games}"
        yield "aggregates", "Human-normalised scores", scale, _aggregates(study)
        share = f"The share of runs above each score. {games}"
        yield "profiles", "Performance profiles", share, _profiles(study)
    if study.improvements:
        caption = "That a run of X beats a run of Y on a game picked at random, with 95% intervals."
        yield "improvement", "Probability of improvement", caption, _improvements(study)
    if study.games:
        yield "curves-steps", "Learning curves by steps", _BANDS, _curves(study, "steps")
        yield "curves-time", "Learning curves by wall time", _BANDS, _curves(study, "seconds")


def _curves(study: Study, axis: str) -> Figure:
    columns = min(len(study.games), 3 if len(study.games) < 10 else 5)
    rows = math.ceil(len(study.games) / columns)
    figure = _with_legend(study, study.groups, max(3.2 * columns, 6), 2.6 * rows)
    unit, label = (60, "minutes") if axis == "seconds" else (1, "steps")
    for index, game in enumerate(study.games):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.set(title=_label(game), xlabel=label, ylabel="" if index % columns else "score")
        if axis == "steps":
            axes.xaxis.set_major_formatter(matplotlib.ticker.EngFormatter(sep=""))
        for group in study.groups:
            runs, style = study.runs(group, game), _style(study, group)
            if band := band_of([run for run in runs if run.status == "finished"], axis):
                axes.plot(band.x / unit, band.mean, marker="o" if len(band.x) == 1 else "", **style)
                axes.fill_between(band.x / unit, *band[2:], color=style["color"], alpha=0.2, lw=0)
            for log in (run.evaluations for run in runs):
                axes.plot(
                    getattr(log, axis) / unit,
                    log.scores,
                    "o",
                    color=style["color"],
                    markersize=2.5,
                    fillstyle="none",
                )
            for x, y in (curve_of(run, axis) for run in runs if run.status != "finished"):
                axes.plot(x / unit, y, ":", color=style["color"], linewidth=0.9)
        if not band_of([run for group in study.groups for run in study.runs(group, game)], axis):
            axes.set(xticks=[], yticks=[])
            axes.text(0.5, 0.5, "no finished game", ha="center", transform=axes.transAxes)
    return figure


def _aggregates(study: Study) -> Figure:
    labels = [_label(group) for group in study.aggregates]
    figure = Figure((9.6, _height(labels)), layout="constrained")
    colours = [_style(study, group)["color"] for group in study.aggregates]
    for axes, name in zip(figure.subplots(1, 3, sharey=True), AGGREGATES, strict=True):
        _intervals(axes, labels, [each[name] for each in study.aggregates.values()], colours)
        axes.set(title=name, xlabel="human-normalised score")
    return figure


def _profiles(study: Study) -> Figure:
    figure = _with_legend(study, list(study.profiles), 6.4, 3.2)
    axes = figure.subplots()
    for group, profile in study.profiles.items():
        style = _style(study, group)
        axes.plot(study.thresholds, profile.value, **style)
        axes.fill_between(study.thresholds, *profile[1:], color=style["color"], alpha=0.2, lw=0)
    axes.set(xlabel="human-normalised score", ylabel="share of runs above it")
    return figure


def _improvements(study: Study) -> Figure:
    labels = [f"X: {_label(x)}\nY: {_label(y)}" for x, y in study.improvements]
    figure = Figure((6.4, _height(labels)), layout="constrained")
    axes = figure.subplots()
    colours = [_style(study, x)["color"] for x, _ in study.improvements]
    _intervals(axes, labels, list(study.improvements.values()), colours)
    axes.axvline(0.5, color="grey", linestyle="--", linewidth=1)
    axes.set(xlim=(-0.02, 1.02), xlabel="P(X > Y)")
    return figure


def _intervals(axes: Any, labels: list[str], estimates: list[Estimate], colours: list[str]) -> None:
    for row, ((value, low, high), colour) in enumerate(zip(estimates, colours, strict=True)):
        axes.barh(row, high - low, left=low, height=0.5, color=colour, alpha=0.6)
        axes.vlines(value, row - 0.25, row + 0.25, color="black")
    axes.use_sticky_edges = False
    axes.locator_params(axis="x", nbins=5)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.grid(axis="y", visible=False)


def _with_legend(study: Study, groups: list[str], width: float, height: float) -> Figure:
    labels = [_label(group) for group in groups]
    columns = max(1, min(len(groups), int(width // 3)))
    lines = max(label.count("\n") + 1 for label in labels) * math.ceil(len(labels) / columns)
    figure = Figure((width, height + 0.2 * lines + 0.1), layout="constrained")
    handles = [Line2D([], [], **_style(study, group)) for group in groups]
    figure.legend(handles, labels, loc="outside upper center", ncols=columns)
    return figure


def _height(labels: list[str]) -> float:
    return 0.9 + len(labels) * (0.2 + 0.16 * max(label.count("\n") + 1 for label in labels))


def _label(name: str) -> str:
    return textwrap.fill(printable(name), 42, max_lines=12)


def _style(study: Study, group: str) -> dict[str, Any]:
    round_, place = divmod(study.groups.index(group), len(COLOURS))
    return {"color": COLOURS[place], "linestyle": ("-", "--", "-.")[round_ % 3]}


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
