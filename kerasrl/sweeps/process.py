"""A cell's training process, from outside. Each run has its own, so none can harm another."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from kerasrl.sweeps.cell import Cell, Outcome

LOG = "train.log"


class Training:
    def __init__(self, cell: Cell, folder: Path, variables: Mapping[str, str] = {}) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._log, self._was_stopped = folder / LOG, False
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "kerasrl.sweeps.trainee"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**os.environ, **variables},
                start_new_session=True,  # Ctrl-C is for the sweep, which passes it on
            )
        settings = cell.settings | {"save_dir": str(folder)}
        job = {"agent": cell.agent, "config": cell.config, "settings": settings}
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(job).encode() + b"\n")
            self._process.stdin.flush()

    def follow(self, on_step: Callable[[int], object]) -> Outcome:
        """Wait for the end. If that is interrupted, the process loses its pipe and exits."""
        process, error, is_finished = self._process, "", False
        assert process.stdin and process.stdout
        try:
            for message in map(json.loads, process.stdout):
                error = message.get("error", error)
                is_finished = message.get("finished", is_finished)
                if "step" in message:
                    on_step(message["step"])
            status = process.wait()
        finally:
            with contextlib.suppress(BrokenPipeError), process.stdout:
                process.stdin.close()
        if is_finished:  # status 0 alone may come from an environment that calls exit()
            return Outcome("finished")
        if self._was_stopped and not error:
            return Outcome("stopped")
        if status < 0 or status == 128 + signal.SIGTERM:
            return Outcome(
                "failed", f"It was ended by signal {abs(status) % 128}.", was_killed=True
            )
        return Outcome("failed", error or f"It exited with status {status}. See {self._log}.")

    def stop(self) -> None:
        """Ask it to save and exit."""
        self._was_stopped = True
        self._process.terminate()
