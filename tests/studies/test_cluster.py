"""A real Ray cluster and a real storage server, on loopback."""

import contextlib
import json
import platform
import re
import signal
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest
import ray
from ray._private.utils import check_version_info

from kerasrl import dqn
from kerasrl.config.addresses import Address
from kerasrl.storage.remote import Remote
from kerasrl.studies.reports.records import read_records
from tests.support.runs import (
    SMALL,
    assert_same_run,
    background,
    command,
    python,
    rows,
    saved_step,
    user_environment,
    wait_until,
)
from tests.support.servers import S3, free_port
from tests.support.sweeps import GATED, STEPS, kill_family, write_search, write_sweep


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    """Gives its address, and the process of the node that is not the head."""
    monkeypatch.setenv("GATE", str(tmp_path / "gate"))
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", uuid.uuid4().hex)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    # The rest keeps Ray on this machine.
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # else it swaps 127.0.0.1 out
    monkeypatch.setenv("RES_OPTIONS", "attempts:0")  # no DNS queries
    # Without this file it asks the clouds' metadata servers where it is, even with statistics off.
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    # The paths of its sockets must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        words = [sys.executable, "-m", "tests.support.cluster"]
        with subprocess.Popen(words, env=user_environment(), stdout=subprocess.PIPE) as nodes:
            try:
                address, pid = nodes.stdout.readline().decode().split()
                yield address, int(pid)
            finally:
                kill_family(nodes.pid)


@pytest.mark.slow
def test_a_run_whose_node_dies_goes_on_from_its_remote_checkpoint(cluster):
    (address, doomed), storage, gate = cluster, S3(), Path("gate")
    assert address.startswith("127.0.0.1:")
    gate.touch()
    write_sweep(
        {"seed": [1, 2]}, env=GATED, remote="s3://study/x", remote_endpoint=storage.endpoint
    )
    words = ["sweep.toml", "--save-dir", "study", "--ray", address, "--node-dir", "$DISK"]

    with contextlib.ExitStack() as stack:
        storage.start()
        stack.callback(storage.stop)
        sweep = stack.enter_context(background("sweep", *words))
        wait_until(lambda: any(Path("doomed").glob("*/checkpoints")), sweep)
        (name,) = (path.name for path in Path("doomed").iterdir())
        remote = Remote(Address("s3", f"study/x/{name}", storage.endpoint))
        wait_until(lambda: any(int(saved[5:]) for saved in remote.manifests()), sweep, pause=0.3)
        kill_family(doomed)
        gate.unlink()
        assert sweep.wait(240) == 0, Path("trainer.log").read_text()

    log = Path("study", name, "train.log").read_text()
    assert f"Resuming {Path('head', name).absolute()} from step" in log and "step 0\n" not in log
    for run in ("study/seed-1", "study/seed-2"):
        assert [int(row[0]) for row in rows(f"{run}/episodes.csv")[1:]] == [*range(2, STEPS + 1, 2)]
        assert Path(run, "final.keras").exists()
    assert [record.status for record in read_records([Path("study")])] == ["finished"] * 2


@pytest.mark.slow
def test_ctrl_c_saves_the_runs_in_progress_and_starts_no_other_and_none_sees_a_gpu(cluster):
    Path("gate").touch()
    write_sweep({"seed": [1, 2, 3]}, env=GATED)
    with background("sweep", "sweep.toml", "--save-dir", "study", "--ray", cluster[0]) as sweep:
        wait_until(lambda: len(list(Path("study").glob("*/checkpoints/step-*30"))) == 2, sweep)
        assert [path.read_text() for path in Path("gate").parent.glob("gpus-*")] == ["", ""]
        sweep.send_signal(signal.SIGINT)
        assert sweep.wait(120) == 130, Path("trainer.log").read_text()
    started = [log.parent for log in Path("study").glob("*/train.log")]
    assert len(started) == 2 and all(30 <= saved_step(run) < STEPS for run in started)


def test_an_address_without_a_cluster_is_reported_at_once(capsys):
    write_sweep({"seed": [1]}, env="CartPole-v1")
    port = free_port()
    result = command(capsys, "sweep", "sweep.toml", "--save-dir", "x", "--ray", f"127.0.0.1:{port}")
    assert result.status == 1 and "no Ray cluster" in result.err and not Path("x").exists()


def test_a_cluster_of_another_version_is_reported_with_both_versions(capsys, monkeypatch):
    def init(*arguments, **options):
        """This is the check that `ray.init` makes."""
        theirs = {"ray_version": "2.9.0", "python_version": platform.python_version()}
        check_version_info(theirs, "node 127.0.0.1")

    monkeypatch.setattr(ray, "init", init)
    write_sweep({"seed": [1]}, env="CartPole-v1")
    said = command(capsys, "sweep", "sweep.toml", "--save-dir", "x", "--ray", "auto").err
    assert "2.9.0" in said and ray.__version__ in said and "no Ray cluster" not in said


@pytest.mark.slow
def test_a_search_runs_there_too(cluster):
    write_search(trials=2)
    words = ["tune.toml", "--save-dir", "search", "--ray", cluster[0], "--node-dir", "$DISK"]
    with background("tune", *words) as process:
        assert process.wait(280) == 0, Path("trainer.log").read_text()
    trials = json.loads(Path("search/tune.json").read_text())["candidates"]
    assert all(trial["evaluations"] for trial in trials) and len(trials) == 2
    assert (
        f"max_episode_steps = {max(x['score'] for x in trials):.0f}"
        in Path("search/best.toml").read_text()
    )


LOSES_A_NODE = """
import sys
import gymnasium as gym
from kerasrl import dqn
from kerasrl.core.errors import WorkerError
from tests.support.runs import SMALL, saved_step
from tests.support.sweeps import kill_family

settings = SMALL["dqn"] | dict(num_envs=4, save_dir="remote", env_workers=3, ray=sys.argv[1])
try:
    dqn.learn(callbacks=[lambda x: x.step == 100 and kill_family(int(sys.argv[2]))], **settings)
except WorkerError as error:
    print(saved_step("remote"), error)
dqn.learn(**settings)

class Failing(gym.Wrapper):
    def step(self, action):
        raise OSError("no licence")

try:
    dqn.learn(lambda: Failing(gym.make("CartPole-v1")), env_workers=1, ray=sys.argv[1])
except WorkerError as error:
    print(error)
"""


@pytest.mark.slow
def test_environment_workers_on_two_nodes_give_the_local_run_though_one_node_dies(cluster):
    result = python("-c", LOSES_A_NODE, *cluster)
    assert result.status == 0, result.err
    assert re.search(r"^100 Environment worker \d was lost with its node", result.out, re.MULTILINE)
    assert "worker 0: The environment's step() failed: OSError('no licence').\n" in result.out
    dqn.learn(save_dir="local", **SMALL["dqn"] | {"num_envs": 4})
    assert_same_run("remote", "local")
