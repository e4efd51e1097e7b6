"""Runs that release 0.1.0 wrote open whole, and go on as they would have under that release."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import kerasrl
from tests.released.cases import CASES, continuation, outputs_of, replay_contents
from tests.support.runs import command, rows, saved_step

STORED = Path(__file__).parent / "0.1.0"
STARTS_WORKERS = {"a3c": pytest.mark.slow}
EACH_RUN = [pytest.param(name, marks=STARTS_WORKERS.get(name, ())) for name in CASES]


def copy_here(name):
    """Gives the values that it must give."""
    shutil.copytree(STORED / name, ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())


def assert_close(found, expected, rtol=1e-4, atol=1e-4):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol, atol, err_msg=name)


@pytest.mark.parametrize("name", CASES)
def test_a_model_gives_its_outputs(name):
    expected = copy_here(name)["outputs"]
    assert_close(outputs_of(kerasrl.load("run")), expected)


@pytest.mark.parametrize("name", ["dqn-defaults", "dqn-pixels", "ppo-lstm"])
def test_a_new_export_replaces_the_stored_one_and_has_its_signature(name):
    def signature():
        serve = tf.saved_model.load("run/saved_model").signatures["serving_default"]
        return serve.structured_input_signature, sorted(serve.structured_outputs)

    copy_here(name)
    stored = signature()
    kerasrl.load("run").export("run/saved_model")
    assert signature() == stored


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].agent == "dqn"])
def test_a_replay_holds_its_transitions(name):
    expected = copy_here(name)["replay"]
    found = replay_contents("run")
    assert (found["size"], found["sha256"]) == (expected["size"], expected["sha256"])
    assert_close(found["sums"], expected["sums"])


@pytest.mark.slow
@pytest.mark.parametrize("name", EACH_RUN)
def test_the_same_call_resumes_with_the_same_counters_episodes_and_losses(name, caplog):
    expected = copy_here(name)["continuation"]
    log = Path("run/episodes.csv").read_text()
    assert_close(continuation(CASES[name], "run"), expected, rtol=2e-3, atol=2e-6)
    assert Path("run/episodes.csv").read_text().startswith(log)
    assert "new episodes" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn-states", "dqn-one-atom", "dqn-time-limit"])
def test_a_run_resumes_again_from_what_this_release_added_to_it(name):
    case = CASES[name]
    copy_here(name)
    continuation(case._replace(further_steps=16), "run")
    kerasrl.dqn.learn(config="run/args.json", stopping_criterion=lambda p: p.step >= 272)
    continuation(case._replace(further_steps=176), "run")
    assert saved_step("run") == 416
    if name == "dqn-time-limit":
        assert [row[2] for row in rows("run/episodes.csv")[1:]] == ["200", "200"]


def test_a_stored_time_limit_only_shortens_episodes(capsys):
    copy_here("dqn-time-limit")
    result = command(capsys, "evaluate", "run", "--episodes", 2, "--json")
    assert json.loads(result.out)["lengths"] == [200, 200]


def test_stored_settings_start_a_new_run_with_the_task_s_own_time_limit():
    copy_here("dqn-defaults")
    other = {"env": "MountainCar-v0", "num_steps": 250, "eval_freq": 0, "save_dir": "new"}
    kerasrl.dqn.learn(config="run/args.json", **other)
    assert [row[2] for row in rows("new/episodes.csv")[1:]] == ["200"]


def statuses(capsys):
    assert command(capsys, "report", "study", "--out", "page.html").status == 0
    return [row[1] for row in sorted(rows("page_files/runs.csv")[1:])]


@pytest.mark.slow
def test_a_half_finished_sweep_is_reported_and_finished(capsys):
    expected = copy_here("sweep")
    finished = Path("study/seed-1/final.keras").read_bytes()
    assert statuses(capsys) == ["finished", "unfinished", "not started"]
    assert command(capsys, "sweep", "sweep.toml", "--save-dir", "study").status == 0
    assert statuses(capsys) == ["finished"] * 3
    assert Path("study/seed-1/final.keras").read_bytes() == finished
    assert "Resuming" in Path("study/seed-2/train.log").read_text()
    for name, values in expected.items():
        ends = [int(row[0]) for row in rows(f"study/{name}/episodes.csv")[1:]]
        assert ends == values["episode_ends"]
        assert_close(outputs_of(kerasrl.load(f"study/{name}")), values["outputs"], atol=2e-3)
