"""kerasrl replaces only what it wrote."""

import os
import shutil
from pathlib import Path

import imageio_ffmpeg
import pytest
from PIL import Image

import kerasrl
from kerasrl import InputError, dqn
from tests.support.runs import ROOT, TINY_DQN, checkpoints, command, files, saved_step

pytestmark = pytest.mark.usefixtures("without_xla")

STORED = ROOT / "tests/released/0.1.0/dqn-one-atom/run"
CARTPOLE = TINY_DQN | {"env": "CartPole-v1", "learning_starts": 1000, "num_steps": 20}


def put(name, text="the user's"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize(
    ("words", "file"),
    [
        (f"export {STORED} site", "site/assets/thesis.tex"),
        (f"export {STORED} site", "site/variables/data.csv"),
        (f"export {STORED} site", "site/policy.json"),
        (f"export {STORED} site", "site/saved_model.pb"),
        (f"record {STORED} holiday.mp4", "holiday.mp4"),
        (f"record {STORED} holiday.gif", "holiday.gif"),
        (f"report {STORED} --out page.html", "page.html"),
        (f"report {STORED} --out page.html", "page_files/scores.csv"),
        (f"report {STORED} --out page.html", "page_files/profiles.png"),
        *(
            ("train dqn --config cartpole --num-steps 16 --save-dir mine", f"mine/{name}")
            for name in ("args.json", "learning_curve.png", "videos/game-000000.mp4", ".lock")
        ),
    ],
    ids=lambda text: text.split()[0],
)
def test_a_command_refuses_to_replace_a_file_of_the_user_s(words, file, capsys):
    put(file, '{"agent": "dqn", "num_steps": 5}')
    before = Path(file).read_bytes()
    result = command(capsys, *words.split())
    assert (result.status, result.err.count("\n")) == (2, 1) and Path(file).parts[0] in result.err
    assert [path for path in Path().rglob("*") if path.is_file()] == [Path(file)]
    assert Path(file).read_bytes() == before


def test_a_sweep_refuses_a_folder_with_a_file_of_the_user_s(capsys):
    put("sweep.toml", 'agent = "dqn"\nconfig = "cartpole"\nnum_steps = 16')
    put("study/run/sweep.json")
    assert command(capsys, "sweep", "sweep.toml", "--save-dir", "study").status == 2
    assert files("study") == {Path("run/sweep.json"): b"the user's"}


def test_a_report_replaces_a_report_and_leaves_other_files_beside_it(capsys):
    put("page_files/scores.png")
    for _ in range(2):
        assert command(capsys, "report", STORED, "--out", "page.html").status == 0
    assert Path("page_files/scores.png").read_text() == "the user's"


def test_a_policy_replaces_a_policy_but_not_another_keras_model():
    policy = kerasrl.load(STORED)
    for _ in range(2):
        policy.save("policy.keras")
    policy.model.save("mine.keras")
    before = Path("mine.keras").read_bytes()
    with pytest.raises(InputError, match=r"mine\.keras was not written by kerasrl"):
        policy.save("mine.keras")
    assert Path("mine.keras").read_bytes() == before


def test_a_run_is_extended_around_files_that_others_have_put_in_it():
    dqn.learn(save_dir="run", **CARTPOLE)
    oldest = checkpoints("run")[0].name
    for name in ("saved_model/.DS_Store", "saved_model/assets/card.md", "best.keras"):
        put(f"run/{name}")
    put(f"run/checkpoints/{oldest}/notes.txt")
    put("run/final.keras")
    policy = dqn.learn(save_dir="run", **CARTPOLE | {"num_steps": 40})
    assert saved_step("run") == 40 and kerasrl.load("run").info == policy.info
    assert {str(name) for name, data in files("run").items() if data == b"the user's"} == {
        "saved_model/.DS_Store",
        "saved_model/assets/card.md",
        "best.keras",
        "kept-final.keras",
        f"checkpoints/kept-{oldest}/notes.txt",
    }


def test_a_checkpoint_that_a_kill_left_between_two_renames_is_put_back():
    dqn.learn(save_dir="run", **CARTPOLE)
    older, newest = checkpoints("run")
    shutil.rmtree(older)
    shutil.copytree(newest, newest.with_name(f".partial-{newest.name}"))
    newest.rename(newest.with_name(f".partial-old-{newest.name}"))
    dqn.learn(save_dir="run", **CARTPOLE)
    assert os.listdir("run/checkpoints") == [newest.name]


@pytest.mark.parametrize("name", ["film.mp4", "film.gif"])
def test_a_film_replaces_a_film_unless_the_disk_is_full(name, capsys, monkeypatch):
    def record(seed):
        return command(capsys, "record", STORED, name, "--seed", seed, "--max-episode-steps", 9)

    assert record(1).status == record(2).status == 0
    film = Path(name).read_bytes()
    if name.endswith("gif"):
        assert Image.open(name).n_frames > 1

    # FFmpeg's writes then fail as on a full disk, in place of ending it with a signal.
    limit = f'trap "" XFSZ\nulimit -f {len(film) // 2 // 512}'
    put("ffmpeg", f'#!/bin/sh\n{limit}\nexec {imageio_ffmpeg.get_ffmpeg_exe()} "$@"\n')
    Path("ffmpeg").chmod(0o755)
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", os.path.abspath("ffmpeg"))
    result = record(3)
    assert result.status == 1 and f"Cannot write {name}" in result.err
    assert sorted(os.listdir()) == ["ffmpeg", name] and Path(name).read_bytes() == film


def test_a_tilde_stands_for_the_home_folder(monkeypatch, capsys):
    monkeypatch.setenv("HOME", os.path.abspath("home"))
    shutil.copytree(STORED, "home/run")
    policy = kerasrl.load("~/run")
    policy.save("~/policy.keras")
    policy.export("~/export")
    assert command(capsys, "report", "~/run", "--out=~/page.html").status == 0
    assert os.listdir() == ["home"]
    assert {"policy.keras", "export", "page.html"} <= set(os.listdir("home"))
