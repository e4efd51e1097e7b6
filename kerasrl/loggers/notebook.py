"""Progress in a notebook: one bar, which is updated in place."""

import html
import sys
from typing import Any

from kerasrl.loggers.console import ConsoleLogger
from kerasrl.runs.progress import Progress


def is_in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None) is not None


class NotebookLogger(ConsoleLogger):
    _display: Any = None
    _evaluation = ""

    def _open(self, progress: Progress) -> bool:
        self._draw(progress, [])
        return True

    def _announce(self, progress: Progress, line: str) -> None:
        self._evaluation = line
        self._show(progress)

    def _draw(self, progress: Progress, rows: list[str]) -> None:
        rows = [row for row in (*rows, self._evaluation) if row]
        bar = f'<progress value="{progress.step}" max="{progress.num_steps}" style="width: 100%">'
        content = {
            "text/html": f"{bar}</progress><br>{'<br>'.join(map(html.escape, rows))}",
            "text/plain": "\n".join(rows),
        }
        if self._display is None:
            self._display = sys.modules["IPython"].display.display(
                content, raw=True, display_id=True
            )
        else:
            self._display.update(content, raw=True)
