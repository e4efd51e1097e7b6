"""The process that trains one cell. It reads the cell as a line of JSON, and answers in lines."""

import json
import os
import signal
import sys
import threading
import time
from typing import Any, TextIO

from kerasrl.agents.launch import launch
from kerasrl.console import expendable_output
from kerasrl.errors import InputError, TrainingError, show_warnings
from kerasrl.runs.progress import Progress
from kerasrl.runs.signals import stop_for

REPORT_SECONDS = 1.0


@expendable_output()
def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, frame: stop_for(number))
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever an environment prints goes to the log
    job = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    show_warnings()
    reported_at = 0.0

    def report(progress: Progress) -> None:
        nonlocal reported_at
        if time.monotonic() - reported_at > REPORT_SECONDS:
            reported_at = time.monotonic()
            _answer(answers, step=progress.step)

    try:
        launch(job["agent"], None, job["config"], job["settings"], callbacks=[report])
    except (InputError, TrainingError, OSError) as error:
        _answer(answers, error=str(error))
        sys.exit(f"kerasrl: {error}")
    _answer(answers, finished=True)


def _answer(answers: TextIO, **message: Any) -> None:
    print(json.dumps(message), file=answers)


def _end_with_parent() -> None:
    """Without saving: the sweep may be resuming this run elsewhere already."""
    while os.read(0, 1024):
        pass
    os._exit(1)


if __name__ == "__main__":
    main()
