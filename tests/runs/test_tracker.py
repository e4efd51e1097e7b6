"""The real W&B client, offline."""

import json
import os
import struct
import sys
from pathlib import Path

import pytest

from kerasrl import InputError, dqn
from tests.support.runs import TINY_DQN, command, flags
from tests.support.servers import ACCOUNT, KEY

pytestmark = pytest.mark.usefixtures("without_xla")


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))


def records(file):
    """A .wandb file is a 7-byte header, then LevelDB's log format in blocks of 32 kB."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        length, kind = struct.unpack_from("<HB", data, at + 4)
        pieces, at = pieces + data[at + 7 : at + 7 + length], at + 7 + length
        at += -at % 32768 if -at % 32768 < 7 else 0
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def values(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def test_a_resumed_run_goes_on_as_the_same_run_and_no_secret_is_stored(capsys, monkeypatch):
    import wandb

    settings = TINY_DQN | {"env": "CartPole-v1", "save_dir": "run", "log_freq": 100, "cql": True}
    settings |= {"wandb-project": "p", "wandb-group": "g", "wandb-tags": "a,b", "eval_freq": 200}
    monkeypatch.setenv("JOB_ID", "17")
    monkeypatch.setattr(sys, "argv", ["kerasrl", "--save-azure-container", f"{ACCOUNT}:{KEY}:abc"])
    for num_steps in (200, 300):
        assert (
            command(capsys, "train", "dqn", *flags(settings | {"num_steps": num_steps})).status == 0
        )
    wandb.teardown()

    files = sorted(Path("run/wandb").glob("offline-run-*/*.wandb"))
    logged = [record for file in files for record in records(file)]
    first, second = (record.run for record in logged if record.HasField("run"))
    assert first.run_id == second.run_id
    assert (first.project, first.run_group, list(first.tags)) == ("p", "g", ["a", "b"])
    assert first.display_name == "CartPole-v1-dqn-categorical-cql"
    assert {"JOB_ID": "17", "batch_size": 8}.items() <= values(first.config.update).items()
    points = [values(record.history.item) for record in logged if record.HasField("history")]
    assert [point["step"] for point in points if "train/loss" in point] == [100, 200, 300]
    assert [point["step"] for point in points if "eval/mean" in point] == [200, 300]
    assert not [p for p in Path().rglob("*") if p.is_file() and KEY.encode() in p.read_bytes()]


def test_without_the_extra_the_message_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(InputError, match=r'pip install ".\[wandb\]"'):
        dqn.learn("CartPole-v1", save_dir="run", wandb_project="p")
    assert not Path("run").exists()
