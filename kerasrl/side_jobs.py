"""Work beside training, such as output, plots and films, that may fail or stall without harm."""

import threading
from collections.abc import Callable

from kerasrl.errors import reason_of


class SideJob:
    """Runs one action at a time, and waits at most `patience` seconds for it.

    An action that takes longer is left running, and later ones are skipped until it has ended.
    """

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._thread: threading.Thread | None = None

    def attempt(self, action: Callable[[], object]) -> str | None:
        """Returns None if `action` was done, or else the reason why not."""
        stalled = f"no answer in {self._patience:g} s"
        if self._thread and self._thread.is_alive():
            return stalled
        outcomes: list[str | None] = [stalled]

        def run() -> None:
            try:
                action()
                outcomes.append(None)
            except Exception as error:  # noqa: BLE001 - no side job is worth a run
                outcomes.append(reason_of(error))

        self._thread = threading.Thread(target=run, daemon=True)
        self._thread.start()
        self._thread.join(self._patience)
        return outcomes[-1]

    def wait(self) -> None:
        """Waits without a limit for an action that has stalled."""
        if self._thread:
            self._thread.join()
