"""Stores runs of the installed release, with the values that every later release must give.

Run it once for each release, from the top of its checkout:

    python -m tests.released.make_fixtures
"""

import contextlib
import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import kerasrl
from kerasrl.compute.startup import start_tensorflow

start_tensorflow(threads=1)

from tests.released.cases import (  # noqa: E402 - the helpers load TensorBoard
    CASES,
    continuation,
    learn,
    outputs_of,
    replay_contents,
)
from tests.support.runs import background, checkpoints, rows, wait_until  # noqa: E402

SWEEP = """\
agent = "dqn"
config = "cartpole"
hidden = [8]
num_steps = 6000
num_envs = 1
learning_starts = 5800
batch_size = 8
replay_buffer_size = 200
save_freq = 200
eval_episodes = 2

[grid]
seed = [1, 2, 3]
"""


def store_run(case, destination):
    def interrupt(progress):
        if case.stopped_at <= progress.step < progress.num_steps and case.agent != "a3c":
            os.kill(os.getpid(), signal.SIGINT)

    with contextlib.suppress(KeyboardInterrupt):
        learn(case, save_dir="run", callbacks=[interrupt])
    keep(Path("run"), destination / "run")
    expected = {"outputs": outputs_of(kerasrl.load("run"))}
    if case.agent == "dqn":
        expected["replay"] = replay_contents("run")
    return expected | {"continuation": continuation(case, "run")}


def store_sweep(destination):
    """The first run is finished, the second stopped and the third not begun."""
    Path("sweep.toml").write_text(SWEEP)
    words = ["sweep", "sweep.toml", "--save-dir", "study", "--jobs", 1]
    with background(*words) as sweep:
        wait_until(lambda: len(checkpoints("study/seed-2")) > 1, sweep, pause=0.001)
        sweep.send_signal(signal.SIGINT)
        sweep.wait()
    keep(Path("study"), destination / "study")
    shutil.copy("sweep.toml", destination)
    with background(*words) as sweep:
        assert sweep.wait() == 0
    return {
        run.name: {
            "outputs": outputs_of(kerasrl.load(run)),
            "episode_ends": [int(row[0]) for row in rows(run / "episodes.csv")[1:]],
        }
        for run in sorted(Path("study").iterdir())
    }


def keep(source, destination):
    """Copies all but the older checkpoints and the pictures, to keep the repository small."""
    shutil.copytree(source, destination, ignore=shutil.ignore_patterns("*.png", "*.mp4", ".lock"))
    for folder in destination.rglob("checkpoints"):
        for older in checkpoints(folder.parent)[:-1]:
            shutil.rmtree(older)


def main():
    for name in [*CASES, "sweep"]:
        destination = Path(__file__).resolve().parent / kerasrl.__version__ / name
        if not destination.exists():
            with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                is_run = name in CASES
                values = store_run(CASES[name], destination) if is_run else store_sweep(destination)
            (destination / "expected.json").write_text(json.dumps(values) + "\n")


if __name__ == "__main__":
    main()
