"""The programs, names and flags that release 0.1.0 documented keep working."""

import importlib
import inspect
import shutil
import sys
from pathlib import Path

import pytest

import kerasrl
from kerasrl.cli.main import make_parser
from tests.support.runs import command, flags_of

STORED = Path(__file__).parent / "0.1.0"
LEARN = "env network optimizer config callbacks stopping_criterion settings"
SCHEDULE = "value extremes to_setting kind"
PROGRESS = "policy num_steps step seconds episodes games recent_scores metrics evaluation"

# Each public name: its module, its arguments and its attributes.
PUBLIC = {
    "ConstantSchedule": ("schedules", "constant", SCHEDULE),
    "LinearSchedule": ("schedules", "start end duration", SCHEDULE),
    "ExponentialSchedule": ("schedules", "start end time_constant delay", SCHEDULE),
    "PiecewiseSchedule": ("schedules", "endpoints outside_value", SCHEDULE),
    "InputError": ("errors", "", ""),
    "TrainingError": ("errors", "", ""),
    "Policy": ("policy.policy", "model info", "act reset predict save export"),
    "Progress": ("runs.progress", PROGRESS, "mean_score get_state set_state"),
    "load": ("policy.files", "path model", ""),
}


def run_program(name, *arguments):
    names = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [name, *arguments])
        exec((STORED / "programs" / name).read_text(), names)
    return names


def has_arguments(function, names):
    return list(inspect.signature(function).parameters)[: len(names.split())] == names.split()


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_keeps_its_module_arguments_and_attributes(name):
    module, arguments, attributes = PUBLIC[name]
    found = getattr(kerasrl, name)
    assert name in kerasrl.__all__
    assert getattr(importlib.import_module(f"kerasrl.{module}"), name) is found
    assert not arguments or has_arguments(found, arguments)
    assert all(hasattr(found, attribute) for attribute in attributes.split())


@pytest.mark.parametrize("agent", ["dqn", "ppo", "a2c", "a3c"])
def test_learn_keeps_its_module_and_arguments(agent):
    learn = importlib.import_module(f"kerasrl.agents.{agent}").learn
    assert learn is getattr(kerasrl, agent).learn
    assert set(inspect.signature(learn).parameters) >= set(LEARN.split())


def test_every_command_keeps_its_flags():
    today = dict(line.split(":") for line in flags_of(make_parser()))
    for line in (STORED / "flags.txt").read_text().split("\n\n"):
        name, flags = line.split(":")
        assert set(flags.split()) <= set(today[name].split()), name


@pytest.mark.slow
def test_an_episode_unpacks_into_four_fields():
    episodes = []
    callbacks = [lambda progress: episodes.extend(progress.games)]
    kerasrl.dqn.learn("CartPole-v1", num_steps=99, num_envs=1, eval_freq=0, callbacks=callbacks)
    score, length, env_index, step = first = episodes[0]
    assert first._fields == ("score", "length", "env_index", "step") and first.level is None
    assert (score, env_index, step) == (length, 0, length)


@pytest.mark.slow
def test_the_readme_s_program_trains_and_exports():
    policy = run_program("readme.py")["policy"]
    assert [policy.act([0, 0, side * 0.1, side]) for side in (-1.0, 1.0)] == [0, 1]
    assert Path("cartpole/saved_model.pb").is_file()


@pytest.mark.slow
def test_the_python_page_s_programs_train_save_and_load():
    names = run_program("python_page.py")
    assert names["action"] in (0, 1) and Path("cartpole.keras").is_file()
    assert names["policy"].act([[float(place)] for place in range(10)]).tolist() == [1] * 10


@pytest.mark.slow
def test_the_script_that_plays_an_export_reads_a_new_one():
    kerasrl.load(STORED / "dqn-quick/run").export("export")
    (score,) = run_program("play_export.py", "export", "1")["scores"]
    assert -21 <= score <= 21


@pytest.mark.parametrize(("file", "runs"), [("sweep.toml", 18), ("cql.toml", 6)])
def test_the_example_sweeps_are_planned(file, runs, capsys):
    shutil.copytree(STORED / "dqn-one-atom/run", "data")
    result = command(capsys, "sweep", STORED / "programs" / file, "--save-dir", "x", "--dry-run")
    assert (result.status, result.out.count("waiting")) == (0, runs)
