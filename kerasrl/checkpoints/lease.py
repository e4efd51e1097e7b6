"""Keeps a remote address to one trainer at a time, without trusting any machine's clock."""

import contextlib
import threading
import time
import uuid

from kerasrl.checkpoints.remote import Remote
from kerasrl.errors import InputError
from kerasrl.storage import RemoteError

FILE = "kerasrl-writer.txt"
RENEWAL_SECONDS, PATIENCE_SECONDS = 2.0, 7.0


class Lease:
    """A file that its holder keeps changing. One that stands still was left by a killed trainer."""

    def __init__(self, remote: Remote) -> None:
        self._remote, self._name = remote, uuid.uuid4().hex.encode()
        self._seen, self._seen_at = b"", 0.0
        self._renewing, self._released = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep, daemon=True)

    def require_free(self) -> None:
        """Waits until it is clear whether another trainer lives. Nothing is written."""
        if self._is_free():
            return
        first = self._seen
        while not self._is_free():
            if self._seen != first:
                raise InputError(
                    f"Another trainer is writing to {self._remote}. Stop it, or choose another "
                    "address."
                )
            time.sleep(RENEWAL_SECONDS / 4)

    def renew(self) -> None:
        """Takes or keeps the lease, and goes on renewing it. Raises if another trainer has it."""
        with self._renewing:
            if self._released.is_set() or not self._is_free():
                raise RemoteError(f"Another trainer is writing to {self._remote}.")
            self._remote.upload_first_file(FILE, b"%s %d" % (self._name, time.monotonic_ns()))
            if self._thread.ident is None:
                self._thread.start()

    def release(self) -> None:
        self._released.set()
        with self._renewing, contextlib.suppress(RemoteError):  # it will lapse
            if self._thread.ident and (self._remote.read(FILE) or b"").startswith(self._name):
                self._remote.remove_file(FILE)

    def _is_free(self) -> bool:
        found = self._remote.read(FILE)
        if not found or found.startswith(self._name):
            return True
        if found != self._seen:
            self._seen, self._seen_at = found, time.monotonic()
        return time.monotonic() - self._seen_at > PATIENCE_SECONDS

    def _keep(self) -> None:
        while not self._released.wait(RENEWAL_SECONDS):
            with contextlib.suppress(RemoteError):  # the uploader tells of an outage
                self.renew()
