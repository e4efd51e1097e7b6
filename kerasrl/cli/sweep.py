"""Train every run of a grid, here or on a Ray cluster. Run it again to resume."""

import argparse
import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

from kerasrl.cli.flags import add_settings, read_settings
from kerasrl.config.setting import Need, group
from kerasrl.config.settings import Settings
from kerasrl.console import expendable_output
from kerasrl.errors import InputError, TrainingError
from kerasrl.extras import require_extra
from kerasrl.runs.folder import RunFolder
from kerasrl.signals import StopSignals, stop_for
from kerasrl.sweeps.local import LocalRunner
from kerasrl.sweeps.status import SweepStatus

if TYPE_CHECKING:
    from kerasrl.sweeps.cluster import RayRunner

setting = group("Sweep")

ON_RAY = Need("--ray", lambda settings: settings.ray)
MANY_HERE = Need("a sweep without --ray or --index", lambda s: not s.ray and s.index is None)


class SweepSettings(Settings):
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
    add_settings(parser, SweepSettings)


def run(args: argparse.Namespace) -> None:
    from kerasrl.sweeps.file import read_sweep  # these load the emulator, which --help does without
    from kerasrl.sweeps.plan import Planner

    settings = read_settings(args, SweepSettings)
    if settings.ray:
        require_extra("ray", "ray", "--ray")
    sweep = read_sweep(args.file.expanduser())
    if not isinstance(folder := settings.save_dir or sweep.top.get("save_dir"), str):
        raise InputError("Give --save-dir, the folder that is to hold the runs.")
    save_dir = RunFolder(folder).path
    trials = Planner(sweep, save_dir).trials()
    if settings.index is not None:
        if settings.index >= len(trials):
            raise InputError(f"--index must be from 0 to {len(trials) - 1}, not {settings.index}.")
        trials = [trials[settings.index]]
    status = SweepStatus(trials, save_dir)
    signal = None if settings.dry_run else _train(status, settings)
    with contextlib.nullcontext() if settings.dry_run else expendable_output():
        _print_table(status, settings.index or 0)
    if signal:
        stop_for(signal)
    if failed := sum(status.status(trial) == "failed" for trial in trials):
        raise TrainingError(f"{failed} of {len(trials)} runs failed. Run it again to retry them.")


def _train(status: SweepStatus, settings: SweepSettings) -> int | None:
    """Returns the signal that stopped it, if one did."""
    if not status.to_do():
        return None
    status.require_idle()
    runner, signals = _runner(status, settings), StopSignals()
    signals.hold()
    try:
        status.begin()
        runner.run(status, signals)
    finally:
        status.close()
        signals.release()
    return signals.received


def _runner(status: SweepStatus, settings: SweepSettings) -> "LocalRunner | RayRunner":
    if settings.ray:
        from kerasrl.sweeps.cluster import RayRunner

        return RayRunner(status.to_do(), settings.ray, settings.node_dir)
    return LocalRunner(status.to_do(), settings.jobs)


def _print_table(status: SweepStatus, first_index: int) -> None:
    width = max(len(trial.name) for trial in status.trials)
    print(f"index  {'run':<{width}}  cpus      GB        steps  status")
    for index, trial in enumerate(status.trials, first_index):
        outcome = status.outcomes.get(trial.name)
        why = f": {outcome.message}" if outcome and outcome.message else ""
        print(
            f"{index:>5}  {trial.name:<{width}}  {trial.cpus:>4}  {trial.memory / 1e9:>6.1f}  "
            f"{status.steps(trial):>11,}  {status.status(trial)}{why}"
        )
