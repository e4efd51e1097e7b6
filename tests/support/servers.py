"""Real storage servers on loopback, with made-up keys."""

import base64
import os
import shutil
import socket
import subprocess
import sys

import pytest

from tests.support.runs import ROOT, wait_until

ACCOUNT = "testaccount"
KEY = base64.b64encode(b"a made-up key for tests, with+and/ \xfb\xff\xfe in its code").decode()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class Server:
    """Can be stopped and started again on the same port."""

    def __init__(self):
        self.port = free_port()

    def start(self):
        environment = os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self.command(), env=environment, **quiet)
        wait_until(self._answers, patience=90)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def _answers(self):
        assert self.process.poll() is None, f"{self.command()} ended"
        return is_listening(self.port)


class Azurite(Server):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.endpoint = folder, f"http://127.0.0.1:{self.port}/{ACCOUNT}"
        self.program = shutil.which("azurite-blob", path=ROOT / ".tools/node_modules/.bin")
        if not (self.program and shutil.which("node")):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(
                "Azure's emulator needs Node.js. With it installed, `make test` fetches Azurite."
            )

    def command(self):
        where = [
            "--blobHost",
            "127.0.0.1",
            "--blobPort",
            str(self.port),
            "--location",
            str(self.folder),
        ]
        return [self.program, *where, "--disableTelemetry", "--skipApiVersionCheck", "--silent"]


class S3(Server):
    def __init__(self):
        super().__init__()
        self.endpoint = f"http://127.0.0.1:{self.port}"

    def command(self):
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]


class GoogleStorage(S3):
    def command(self):
        where = ["--host", "127.0.0.1", "--port", str(self.port)]
        return [sys.executable, "-m", "gcp_storage_emulator", "start", *where, "--in-memory"]
