import json
import sys
from pathlib import Path

import numpy as np
import pytest

import kerasrl
from kerasrl import InputError, dqn
from tests.support import own_parts
from tests.support.envs import Chain
from tests.support.runs import (
    LEARNS_VALUES,
    TINY_DQN,
    Crash,
    assert_same_run,
    command,
    crash_at,
    curves,
    flags,
)

pytestmark = pytest.mark.usefixtures("without_xla")

MODULE = "tests.support.own_parts"
NAMED = {"explorer": f"{MODULE}:CountBonus", "loss": f"{MODULE}:ExpectedSarsa"}
NAMED |= {"network": f"{MODULE}:torso"}
SAVED = TINY_DQN | {"env": "CartPole-v1", "save_freq": 50, "log_freq": 50}


@pytest.mark.slow
def test_a_loss_of_one_s_own_decides_what_is_learned():
    """The first state's second action is now worth gamma times the mean of 0.2 and 1."""
    policy = dqn.learn(Chain(), loss=own_parts.ExpectedSarsa, head="scalar", **LEARNS_VALUES)
    np.testing.assert_allclose(policy.predict([0])["q_values"], [[0.2, 0.3]], atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make_parts",
    [
        lambda: NAMED,
        lambda: {"explorer": own_parts.CountBonus, "network": own_parts.torso, "overlap": True},
        lambda: {"explorer": own_parts.CountBonus(3), "loss": own_parts.ExpectedSarsa()},
    ],
    ids=["named", "classes", "instances"],
)
def test_own_parts_resume_exactly(make_parts):
    dqn.learn(save_dir="whole", **SAVED | make_parts())
    with pytest.raises(Crash):
        dqn.learn(save_dir="broken", callbacks=[crash_at(140)], **SAVED | make_parts())
    dqn.learn(save_dir="broken", **SAVED | make_parts())
    assert_same_run("broken", "whole")


def test_a_part_s_arguments_are_flags_and_its_metrics_are_logged(capsys):
    words = ["train", "dqn", "--save-dir", "run", *flags(SAVED | NAMED)]
    assert "--bonus X" in command(capsys, *words, "--help").out
    assert command(capsys, *words, "--bonus", 3, "--width", 5).status == 0
    assert json.loads(Path("run/args.json").read_text())["bonus"] == 3
    assert (4, 5) in [weight.shape for weight in kerasrl.load("run").model.weights]
    logged = {tag.partition("/")[2]: value for tag, _, value in curves("run")}
    assert logged["bonus"] == 3 and logged["own_updates"] > 30
    assert "(bonus) was 3.0 and is now 4.0" in command(capsys, *words, "--bonus", 4).err


def test_code_that_only_a_run_names_is_never_imported(capsys):
    Path("theirs.py").write_text(f"from {MODULE} import CountBonus")
    words = ["train", "dqn", "--save-dir", "run", *flags(SAVED)]
    assert command(capsys, *words, "--explorer", "theirs:CountBonus").status == 0
    del sys.modules["theirs"]
    for resuming in (words, ["train", "dqn", "--config", "run/args.json"]):
        result = command(capsys, *resuming)
        assert result.status == 2 and "Add --explorer theirs:CountBonus" in result.err
    assert command(capsys, "evaluate", "run", "--episodes", 1).status == 0
    assert command(capsys, "report", "run", "--out", "page.html").status == 0
    assert "theirs" not in sys.modules


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"head": "nowhere:Head"}, "cannot import nowhere:Head"),
        ({"loss": f"{MODULE}:Missing"}, "cannot import.*Missing"),
        ({"head": own_parts.CountBonus}, "head must be a kerasrl.Head, not CountBonus"),
        ({"loss": own_parts.torso}, "loss must be a kerasrl.Loss, not Sequential"),
        ({"explorer": own_parts.needy}, "argument colour"),
        ({"explorer": own_parts.CountBonus, "exploration": 0.1}, "exploration.*no effect"),
        ({"loss": own_parts.ExpectedSarsa, "munchausen": True}, "munchausen.*no effect"),
        ({"loss": own_parts.Averaged}, "one value for each transition"),
    ],
)
def test_a_wrong_part_is_refused_before_anything_is_written(parts, message):
    with pytest.raises(InputError, match=message):
        dqn.learn(save_dir="run", **SAVED | parts)
    assert not Path("run").exists()
