"""evaluate, record and export, from the small model files alone."""

import json
import shutil
import statistics
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import pytest
from PIL import Image

from kerasrl import dqn, ppo
from tests.support.envs import Chain
from tests.support.runs import TINY_DQN, command

pytestmark = pytest.mark.usefixtures("without_xla")

SHORT_PONG = {"env": "Pong", "torso": "small", "screen_size": 42, "max_episode_steps": 150}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, without_xla):
    folder = tmp_path_factory.mktemp("trained")
    dqn.learn(
        save_dir=folder / "pong", **TINY_DQN | SHORT_PONG | {"eval_freq": 200, "eval_episodes": 1}
    )
    dqn.learn("CartPole-v1", save_dir=folder / "cartpole", head="quantile", **TINY_DQN)
    ppo.learn(
        "CartPole-v1", save_dir=folder / "ppo", num_steps=1, hidden=[4], eval_freq=0, quiet=True
    )
    dqn.learn(Chain(), save_dir=folder / "own", **TINY_DQN)
    for run in folder.iterdir():
        shutil.rmtree(run / "checkpoints")
    return folder


@pytest.mark.slow
def test_evaluate_prints_the_protocol_and_a_human_normalised_score(runs, capsys):
    result = command(
        capsys,
        "evaluate",
        runs / "pong",
        "--episodes",
        2,
        "--model",
        "best",
        "--sticky-actions",
    )
    assert result.status == 0
    assert all(
        text in result.out
        for text in ("sticky actions 0.25", "best.keras", "whole games", "Human-normalised")
    )


@pytest.mark.parametrize("run", ["cartpole", "ppo"])
def test_evaluate_json_is_one_seeded_object(runs, capsys, run):
    first, again, other = (
        json.loads(
            command(capsys, "evaluate", runs / run, "--json", "--episodes", 20, "--seed", seed).out
        )
        for seed in (1, 1, 2)
    )
    assert first == again and first["scores"] != other["scores"] and len(first["scores"]) == 20
    for name in ("mean", "median", "stdev"):
        assert first[name] == pytest.approx(getattr(statistics, name)(first["scores"]))


@pytest.mark.slow
def test_record_an_mp4_at_the_game_s_own_resolution(runs, capsys):
    assert command(capsys, "record", runs / "pong", "new folder/-game.mp4").status == 0
    video = imageio_ffmpeg.read_frames("new folder/-game.mp4")
    about = next(video)
    assert (about["size"], about["fps"]) == ((160, 210), 60)
    assert 560 <= len(list(video)) <= 600


@pytest.mark.parametrize(
    ("run", "overlay", "size"),
    [
        ("pong", "distribution", (400, 210)),
        ("pong", "values", (400, 210)),
        ("cartpole", "distribution", (840, 400)),
        ("ppo", "values", (840, 400)),
    ],
)
def test_record_a_gif_with_a_panel(runs, capsys, run, overlay, size):
    words = ["--overlay", overlay, "--max-episode-steps", 20]
    assert command(capsys, "record", runs / run, "game.gif", *words).status == 0
    with Image.open("game.gif") as gif:
        assert gif.size == size and gif.n_frames > 1
        panel = gif.convert("RGB").crop((size[0] - 240, 0, *size))
    assert len(panel.getcolors()) >= 3


def test_export(runs, capsys):
    assert command(capsys, "export", runs / "pong", "out", "--model", "best").status == 0
    assert json.loads(Path("out/policy.json").read_text())["screen_size"] == 42
    assert Path("out/saved_model.pb").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("evaluate missing", "does not exist"),
        ("evaluate .", "not a run's folder"),
        ("evaluate {}/cartpole --model best", "has no best.keras"),
        ("evaluate {}/cartpole --episodes 0", "at least 1"),
        ("evaluate {}/cartpole --sticky-actions 0.25", "needs an Atari game"),
        ("evaluate {}/cartpole --env Acrobot-v1", "Choose another --env"),
        ("evaluate {}/own", "passed in from Python"),
        ("record {}/pong game.avi", ".mp4 or .gif"),
        ("record {}/ppo game.gif --overlay distribution", "categorical or quantile"),
        ("export {0}/pong {0}/cartpole", "something other than a SavedModel"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(runs, capsys, words, message):
    result = command(capsys, *(word.format(runs) for word in words.split()))
    assert (result.status, result.err.count("\n")) == (2, 1) and message in result.err
    assert not list(Path().iterdir())


def protocol_of(capsys, *words):
    result = command(capsys, "evaluate", *words, "--json", "--episodes", 1)
    return json.loads(result.out)


@pytest.mark.slow
def test_evaluate_takes_the_stickiness_that_a_name_implies(runs, capsys):
    env = gym.make("ALE/Seaquest-v5", obs_type="ram")
    dqn.learn(env, **TINY_DQN | {"num_steps": 1, "max_episode_steps": 5}).save("own.keras")
    for model, name, sticky in [
        ("own.keras", "ALE/Seaquest-ram-v5", 0.25),
        ("own.keras", "Seaquest-ram", 0.25),
        ("own.keras", "Seaquest-ram-v4", 0),
        (runs / "pong", "ALE/Pong-v5", 0.25),
    ]:
        assert protocol_of(capsys, model, "--env", name)["protocol"]["sticky_actions"] == sticky


def test_evaluate_keeps_the_run_s_time_limit_unless_given_another(capsys):
    for name, limit in [("own.keras", None), ("longer.keras", 230)]:
        settings = TINY_DQN | {"num_steps": 1, "max_episode_steps": limit}
        dqn.learn("MountainCar-v0", **settings).save(name)
    assert protocol_of(capsys, "own.keras")["lengths"] == [200]
    assert protocol_of(capsys, "longer.keras")["lengths"] == [230]
    assert protocol_of(capsys, "own.keras", "--max-episode-steps", 210)["lengths"] == [210]
