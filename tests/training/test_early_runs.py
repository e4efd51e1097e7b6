"""Runs of format 1 from before several settings existed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import kerasrl
from tests.support.runs import saved_step


@pytest.mark.slow
@pytest.mark.parametrize(
    "fixture", sorted((Path(__file__).parent / "version_1").glob("*")), ids=lambda p: p.name
)
def test_a_version_1_run_still_loads_and_resumes(fixture):
    shutil.copytree(fixture, "run")
    args = json.loads(Path("run/args.json").read_text())
    expected = json.loads(Path("run/expected.json").read_text())
    observation = expected.pop("observation")
    outputs = kerasrl.load("run").predict(observation)
    for name, value in expected.items():
        np.testing.assert_allclose(outputs[name], value, atol=1e-4)
    losses = []

    def record(progress):
        losses.append(progress.metrics.get("loss", progress.metrics.get("value_loss")))

    more = {"save_dir": "run", "num_steps": args["num_steps"] + 64, "callbacks": [record]}
    policy = getattr(kerasrl, args["agent"]).learn(config="run/args.json", **more)
    assert saved_step("run") >= more["num_steps"]
    assert Path("run/episodes.csv").read_text().startswith((fixture / "episodes.csv").read_text())
    resumed = json.loads(Path("run/resumed.json").read_text())
    np.testing.assert_allclose(losses, resumed.pop("losses"), rtol=2e-3)
    for name, value in resumed.items():
        np.testing.assert_allclose(policy.predict(observation)[name], value, atol=1e-4)
