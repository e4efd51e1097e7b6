import csv
import html.parser
import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from kerasrl.storage.folder import write_marker
from kerasrl.studies.reports.figures import band_of
from kerasrl.studies.reports.records import read_records
from kerasrl.studies.reports.study import Study
from tests.support.runs import ROOT, command

HOSTILE = '=1+1 <img src=x onerror="alert(1)"> $\\oops{$'


def write_run(folder, final, steps=1000, **settings):
    folder = Path(folder)
    folder.mkdir(parents=True)
    settings = {"agent": "dqn", "env": "Pong", "seed": 1, "num_steps": 1000} | settings
    (folder / "args.json").write_text(json.dumps(settings | {"save_dir": str(folder)}))
    games = [f"{t},{final * t / 1000},100,{t / 10}\n" for t in range(200, steps + 1, 200)]
    (folder / "episodes.csv").write_text("".join(["step,score,length,seconds\n", *games]))
    header = "steps\telapsed\tmean\tmedian\tstdev\n"
    (folder / "scores.txt").write_text(f"{header}{steps}\t100\t{final}\t0\t0\n")
    return folder


def table(name):
    with open(f"page_files/{name}.csv", newline="") as file:
        return list(csv.DictReader(file))


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.sources, self.text = [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_study_becomes_one_page_with_its_figures_and_tables(capsys):
    """Random and human scores are -20.7 and 14.6 on Pong, and 0 and 29.6 on Freeway."""
    for seed in (1, 2, 3):
        for dueling, pong, freeway in [(False, -20.7, 14.8), (True, 14.6, 14.8)]:
            for env, final in [("Pong", pong), ("Freeway", freeway)]:
                write_run(f"study/{env}{seed}{dueling}", final, env=env, seed=seed, dueling=dueling)
    assert command(capsys, "report", "study", "study/Pong1True", "--out", "page.html")[::2] == (
        0,
        "",
    )

    found = {
        (row["group"], row["aggregate"]): float(row["estimate"]) for row in table("aggregates")
    }
    assert found["dueling=false", "IQM"] == found["dueling=false", "mean"] == pytest.approx(0.25)
    assert found["dueling=true", "median"] == pytest.approx(0.75)
    assert [list(row.values()) for row in table("improvement")] == [
        ["dueling=true", "dueling=false", "0.75", "0.75", "0.75"]
    ]
    assert len(table("runs")) == 12 and float(table("scores")[2]["mean"]) == -20.7
    pictures = list(Path("page_files").glob("*.png"))
    assert len(pictures) == 5 and all(Image.open(path).width > 1000 for path in pictures)
    assert [source[:15] for source in Page("page.html").sources] == ["data:image/png;"] * 5


def test_runs_in_any_state_are_marked_and_names_stay_text(capsys):
    write_run(HOSTILE, 5, env=HOSTILE)
    write_run("other/half", 99, steps=400, env=HOSTILE, seed=2)
    (write_run("other/torn", 99) / "episodes.csv").write_text("step,score,length,seconds\n1,\0\n")
    (write_run("other/blank", 99) / "args.json").write_text("{")
    planned = {"agent": "dqn", "env": "Pong", "num_steps": 1000}
    write_marker(Path("other/waiting"), "waiting", "", planned)
    write_marker(Path("other/crashed"), "failed", "It fell.", planned)
    result = command(capsys, "report", HOSTILE, "other", "--out", "page.html")
    assert result.status == 0 and "5 of 6 runs have no final score" in result.err

    assert {row["folder"]: row["status"] for row in table("runs")} == {
        f"'{HOSTILE}": "finished",
        "other/half": "unfinished",
        "other/torn": "damaged",
        "other/blank": "damaged",
        "other/waiting": "not started",
        "other/crashed": "failed",
    }
    assert [table("scores")[0][name] for name in ("runs", "scored", "mean")] == ["2", "1", "5.0"]
    page = Page("page.html")
    assert HOSTILE in page.text and "It fell." in page.text and "x" not in page.sources


def test_groups_are_named_by_what_tells_them_apart():
    write_run("a", 0, prioritized=False, prioritized_alpha=None, threads=1)
    write_run("b", 0, prioritized=False, prioritized_alpha=None, threads=2, seed=2, env="Boxing")
    write_run("c", 0, prioritized=True, prioritized_alpha=0.6)
    write_run("d", 0, agent="ppo", gamma=0.9)
    assert [record.group for record in Study(read_records([Path()])).records] == [
        "dqn, prioritized=false",
        "dqn, prioritized=false",
        "dqn, prioritized=true",
        "ppo",
    ]


def test_long_names_are_not_cut_off_at_the_edge_of_a_figure(capsys):
    for letter in "MW":
        write_run(f"study/{letter}", 0, eval_env=letter * 100)
    assert command(capsys, "report", "study", "--out", "page.html").status == 0
    pixels = np.asarray(Image.open("page_files/curves-steps.png").convert("L"))
    assert pixels[:, [0, 1, -2, -1]].min() == 255


def test_a_band_spans_the_seeds_on_either_axis():
    records = read_records([write_run(f"s{final}", final) for final in (10, 20, 60)])
    for axis, end in [("steps", 1000), ("seconds", 100)]:
        ends = [values[-1] for values in band_of(records, axis)]
        np.testing.assert_allclose(ends, [end, 30, 10, 60])


def test_runs_of_the_first_release_are_read():
    records = Study(read_records([ROOT / "tests/released/0.1.0"])).records
    assert len(records) == 13 and "damaged" not in {record.status for record in records}


@pytest.mark.parametrize(
    ("folder", "out", "message"),
    [("none", "x.html", "not a folder"), (".", "x.html", "no runs"), (".", "x.pdf", ".html")],
)
def test_bad_input_writes_nothing(folder, out, message, capsys):
    result = command(capsys, "report", folder, "--out", out)
    assert result.status == 2 and message in result.err and not os.listdir()


@pytest.mark.parametrize("name", ["args.json", "scores.txt", "checkpoints"])
def test_a_file_at_the_top_of_a_study_hides_no_run(name):
    runs = [write_run("study/a", 1), write_run("study/a/fine-tuned", 2), write_run("study/b", 3)]
    Path("study", name).write_text('{"agent": "dqn"}')
    assert [record.folder for record in read_records([Path("study")])] == runs


def test_a_task_that_is_named_like_a_game_has_no_human_score():
    assert not Study(read_records([write_run("own", 5, obs_type=None)])).aggregates


def test_runs_that_were_scored_on_other_tasks_are_kept_apart_and_a_mode_has_no_human_score():
    write_run("runs/plain", 10)
    write_run("runs/harder", 2, eval_env="ALE/Pong-v5")
    write_run("runs/mode", 20, game_mode=1)
    study = Study(read_records([Path("runs")]))
    assert study.games == ["Pong", "Pong (mode 1)"] and "Pong (mode 1)" not in study.roms
    assert sorted(study.finals(group, "Pong").tolist() for group in study.groups) == [[], [2], [10]]
