"""Train every run of a grid, here or on a Ray cluster. Run it again to resume."""

import argparse
import contextlib
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

from kerasrl.cli.flags import add_settings, given_settings
from kerasrl.console import expendable_output
from kerasrl.errors import InputError, TrainingError
from kerasrl.extras import require_extra
from kerasrl.runs.signals import StopSignals, stop_for
from kerasrl.settings.fields import Need, group
from kerasrl.settings.layers import read_layer, refuse_unused

if TYPE_CHECKING:
    from kerasrl.sweeps.board import Board
    from kerasrl.sweeps.cluster import RayRunner
    from kerasrl.sweeps.local import LocalRunner

setting = group("Sweep")

ON_RAY = Need("--ray", lambda config: config.ray)
MANY_HERE = Need("a sweep without --ray or --index", lambda c: not c.ray and c.index is None)


@dataclasses.dataclass(kw_only=True)
class SweepConfig:
    save_dir: str | None = setting(None, "Holds a folder for each run. Default: the file's.")
    dry_run: bool = setting(False, "Check and list the runs, and write nothing.")
    index: int | None = setting(
        None, "Train only this run, counted from 0 as --dry-run lists them.", minimum=0
    )
    jobs: int | None = setting(
        None,
        "Most runs at once. Default: as many as cores and memory allow.",
        minimum=1,
        needs=MANY_HERE,
    )
    ray: str | None = setting(None, "Run on the Ray cluster at this HOST:PORT, or auto.")
    node_dir: str | None = setting(
        None,
        "Where Ray's nodes keep their runs; each expands $VARIABLES in it. Default: --save-dir.",
        needs=ON_RAY,
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, help="Settings and a [grid] of them.")
    add_settings(parser, SweepConfig)


def run(args: argparse.Namespace) -> None:
    from kerasrl.runs.folder import RunFolder
    from kerasrl.sweeps.board import Board
    from kerasrl.sweeps.file import read_sweep
    from kerasrl.sweeps.plan import Planner

    given = read_layer(SweepConfig, given_settings(args, SweepConfig))
    config = SweepConfig(**given)
    refuse_unused(config, given)
    if config.ray:
        require_extra("ray", "ray", "--ray")
    sweep = read_sweep(args.file.expanduser())
    if not isinstance(folder := config.save_dir or sweep.top.get("save_dir"), str):
        raise InputError("Give --save-dir, the folder that is to hold the runs.")
    save_dir = RunFolder(folder).path
    cells = Planner(sweep, save_dir).cells()
    if config.index is not None:
        if config.index >= len(cells):
            raise InputError(f"--index must be from 0 to {len(cells) - 1}, not {config.index}.")
        cells = [cells[config.index]]
    board = Board(cells, save_dir)
    signal = None if config.dry_run else _train(board, config)
    with contextlib.nullcontext() if config.dry_run else expendable_output():
        _print_table(board, config.index or 0)
    if signal:
        stop_for(signal)
    if failed := sum(board.status(cell) == "failed" for cell in cells):
        raise TrainingError(f"{failed} of {len(cells)} runs failed. Run it again to retry them.")


def _train(board: "Board", config: SweepConfig) -> int | None:
    """Gives the signal that stopped it, if one did."""
    if not board.to_do():
        return None
    board.require_idle()
    runner, signals = _runner(board, config), StopSignals()
    signals.hold()
    try:
        board.begin()
        runner.run(board, signals)
    finally:
        board.close()
        signals.release()
    return signals.received


def _runner(board: "Board", config: SweepConfig) -> "LocalRunner | RayRunner":
    if config.ray:
        from kerasrl.sweeps.cluster import RayRunner

        return RayRunner(board.to_do(), config.ray, config.node_dir)
    from kerasrl.sweeps.local import LocalRunner

    return LocalRunner(board.to_do(), config.jobs)


def _print_table(board: "Board", first_index: int) -> None:
    width = max(len(cell.name) for cell in board.cells)
    print(f"index  {'run':<{width}}  cpus      GB        steps  status")
    for index, cell in enumerate(board.cells, first_index):
        outcome = board.outcomes.get(cell.name)
        why = f": {outcome.message}" if outcome and outcome.message else ""
        print(
            f"{index:>5}  {cell.name:<{width}}  {cell.cpus:>4}  {cell.memory / 1e9:>6.1f}  "
            f"{board.steps(cell):>11,}  {board.status(cell)}{why}"
        )
