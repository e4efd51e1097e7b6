"""Ways to name an environment, to evaluate on it, and to log more of it."""

import json
from pathlib import Path

import gymnasium as gym
import pytest

import kerasrl
from tests.support.envs import Paying
from tests.support.runs import command, curves, flags, rows
from tests.support.tasks import Guess, doubled

pytestmark = pytest.mark.usefixtures("without_xla")

SMALL = {"hidden": [4], "num_steps": 64, "rollout_steps": 4, "eval_episodes": 2, "quiet": True}
PAYING = ["--env", "tests.support.envs:Paying"]
DOUBLED = ["--wrapper", "tests.support.tasks:doubled"]


@pytest.mark.slow
def test_a_class_with_arguments_and_wrappers_on_the_command_line(capsys):
    train = ["train", "a2c", "--save-dir", "run", *flags(SMALL)]
    arguments = ["--env-kwargs", "pay=1.5", "length=3"]
    assert command(capsys, *train, *PAYING, *arguments, *DOUBLED, *DOUBLED).status == 0
    assert float(rows("run/episodes.csv")[-1][1]) == 18
    assert json.loads(Path("run/args.json").read_text())["env_kwargs"] == {"pay": 1.5, "length": 3}

    for words in (train, ["evaluate", "run"], ["evaluate", "run", *PAYING]):
        assert command(capsys, *words).status == 2, "what only the run names is not imported"
    result = command(capsys, "evaluate", "run", *PAYING, *DOUBLED, "--json")
    assert json.loads(result.out)["mean"] == 9


def test_a_wrong_argument_is_named(capsys):
    result = command(capsys, "train", "ppo", *PAYING, "--env-kwargs", "pay=1", "lenght=3")
    assert result.status == 2 and "lenght" in result.err and not Path("runs").exists()


def test_a_vector_environment_and_another_for_evaluation():
    vector = gym.vector.SyncVectorEnv([lambda: Paying(1.0), lambda: Paying(2.0)])
    seen = []
    policy = kerasrl.a2c.learn(vector, eval_env=Paying(5.0), callbacks=[seen.append], **SMALL)
    assert set(seen[-1].recent_scores) == {2, 4} and seen[-1].evaluation.scores == [10, 10]
    result = kerasrl.evaluate(policy, doubled(Paying(1.0, length=3)), episodes=3)
    assert (result.scores, result.lengths, result.stdev) == ([6, 6, 6], [3, 3, 3], 0)
    with pytest.raises(kerasrl.InputError, match="Choose another --env"):
        kerasrl.evaluate(policy, "CartPole-v1")
    with pytest.raises(kerasrl.InputError, match="eval_env has other spaces"):
        kerasrl.a2c.learn(Guess, eval_env="CartPole-v1")

    observation = [1.0]
    assert len({policy.act(observation) for _ in range(30)}) == 1
    assert {policy.act(observation, sample=True) for _ in range(30)} == {0, 1}


@pytest.mark.slow
def test_info_and_a_callback_s_metrics_are_logged():
    callbacks = [lambda progress: progress.log(doubled_step=2 * progress.step)]
    kerasrl.a2c.learn(Guess, log_info=["right"], callbacks=callbacks, save_dir="run", **SMALL)
    header, *episodes = rows("run/episodes.csv")
    assert "right" in header[-1] and all(float(row[1]) == float(row[-1]) for row in episodes)
    tags = " ".join(tag for tag, _, _ in curves("run"))
    assert "info/right" in tags and "doubled_step" in tags


def test_a_key_that_only_training_has_seen_in_info_draws_no_warning(caplog):
    class Once(Guess):
        def step(self, action):
            return *super().step(action)[:4], {"rare": 1} if self is trained_on else {}

    kerasrl.a2c.learn(trained_on := Once(), log_info=["rare", "absent"], num_envs=2, **SMALL)
    assert "'absent'" in caplog.text and "'rare'" not in caplog.text
