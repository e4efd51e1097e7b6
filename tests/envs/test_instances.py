"""The agent plays the user's environment, and not another."""

import functools
import random
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

import kerasrl
from kerasrl import InputError, dqn, ppo
from tests.support import envs
from tests.support.envs import Paying, Treadmill, Unrepeatable, factory_of
from tests.support.runs import TINY_DQN, Crash, command, crash_at, resolved, rows
from tests.support.tasks import Locked, doubled

pytestmark = pytest.mark.usefixtures("without_xla")

IDLE = {"learning_starts": 10**6, "hidden": [4], "quiet": True}
SHORT_PPO = {"rollout_steps": 32, "epochs": 1, "hidden": [4], "quiet": True}
AGENTS = pytest.mark.parametrize(("agent", "settings"), [(dqn, IDLE), (ppo, SHORT_PPO)])


class Machine(Paying):
    """Notes each episode's steps. A copy of it would show in `machines`."""

    machines = set()

    def __init__(self, length=7):
        super().__init__(1.0, length)
        self.lengths = []

    def reset(self, **arguments):
        self.machines.add(id(self))
        self.lengths.append(0)
        return super().reset(**arguments)

    def step(self, action):
        self.lengths[-1] += 1
        return super().step(action)

    def close(self):
        pytest.fail("the user's instance was closed")


def played(agent, env, **settings):
    """Returns the training episodes and the evaluations."""
    episodes, evaluations = [], {}

    def record(progress):
        episodes.extend(progress.games)
        if progress.evaluation:
            evaluations[progress.evaluation.step] = progress.evaluation

    agent.learn(env, callbacks=[record, *settings.pop("callbacks", ())], **settings)
    return episodes, list(evaluations.values())


@AGENTS
@pytest.mark.parametrize("how", ["itself", "as eval_env too", "from a lambda"])
def test_an_instance_gets_only_training_s_steps_and_whole_evaluations_between(agent, settings, how):
    Machine.machines.clear()
    env = Machine()
    more = {"num_steps": 128, "eval_freq": 50, "eval_episodes": 2}
    more |= {"eval_env": env} if "eval_env" in how else {}
    source = (lambda: env) if "lambda" in how else env
    episodes, evaluations = played(agent, source, **settings | more)
    assert Machine.machines == {id(env)}
    assert [x.length for x in episodes] == [7] * 18 and len(evaluations) >= 2
    lengths = [length for length in env.lengths if length]
    assert sorted(lengths) == [128 % 7] + [7] * (18 + 2 * len(evaluations))


@AGENTS
def test_a_callback_s_change_reaches_every_later_episode(agent, settings):
    env = Machine(4)

    def raise_level(progress):
        env.pay = 5.0 if progress.step >= 64 else 1.0

    more = {"num_steps": 128, "callbacks": [raise_level]}
    episodes, (evaluation,) = played(agent, env, **settings | more)
    assert [x.score for x in episodes] == [4] * 16 + [20] * 16 and evaluation.mean == 20


def test_the_members_of_a_vector_are_stepped_themselves():
    vector = gym.vector.SyncVectorEnv([lambda: Paying(1.0)] * 3)
    change = [lambda progress: vector.set_attr("pay", 5.0)]
    episodes, _ = played(dqn, vector, num_steps=12, callbacks=change, **IDLE)
    assert [x.score for x in episodes] == [6] * 3 + [10] * 3


def test_an_instance_is_copied_only_on_request():
    assert resolved("dqn", Treadmill())[0].num_envs == resolved("ppo", Machine())[0].num_envs == 1
    assert resolved("dqn", Treadmill(), env_workers=2)[0].num_envs == 8
    with pytest.raises(InputError, match="ask for copies with num_envs"):
        resolved("a3c", Treadmill())


def test_a_callback_cannot_play_the_instance_in_the_middle_of_an_episode():
    with pytest.raises(InputError, match="in the middle of a training episode"):
        dqn.learn(Machine(), callbacks=[lambda x: kerasrl.evaluate(x.policy)], **IDLE)


class Clock(Treadmill):
    """Its episodes last 20 steps, by a counter that all of its kind share."""

    ticks = 0

    def reset(self, **arguments):
        Clock.ticks = 0
        return super().reset(**arguments)

    def step(self, action):
        Clock.ticks += 1
        return np.random.default_rng().random(1, np.float32), 1.0, Clock.ticks == 20, False, {}


def test_environments_that_share_state_are_found_and_one_is_used():
    episodes, evaluations = played(dqn, Clock, num_steps=100, eval_freq=30, **IDLE)
    assert {x.length for x in episodes} == {n for x in evaluations for n in x.lengths} == {20}
    with pytest.raises(InputError, match="disturb each other"):
        dqn.learn(Clock, num_envs=2, **IDLE)


def test_trying_environments_side_by_side_leaves_their_counters_as_they_were():
    class Counting(Treadmill):
        steps = 0

        def step(self, action):
            Counting.steps += 1
            return super().step(action)

    dqn.learn(Counting, num_steps=16, eval_freq=0, **IDLE)
    assert Counting.steps == 16


def test_noise_from_outside_the_seed_is_not_taken_for_shared_state():
    assert resolved("dqn", Unrepeatable)[0].num_envs == 8


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["dqn", "a3c"])
def test_workers_have_what_the_program_set_on_a_class_or_in_a_module(agent, monkeypatch):
    monkeypatch.setattr(envs.Shop, "price", 3.0)
    monkeypatch.setitem(envs.TAXES, "sales", 0.5)
    more = IDLE | {"env_workers": 1} if agent == "dqn" else {"quiet": True}
    episodes, _ = played(getattr(kerasrl, agent), envs.Shop, num_envs=1, num_steps=32, **more)
    assert {x.score for x in episodes} == {5}


def test_a_saved_policy_is_scored_with_its_run_s_arguments_and_wrappers(capsys):
    task = {"env_kwargs": {"pay": 3.0}, "wrapper": doubled}
    dqn.learn(Paying, num_steps=8, save_dir="run", eval_freq=0, **task | IDLE)
    words = ["evaluate", "run", "--env", "tests.support.envs:Paying"]
    assert "--wrapper tests.support.tasks:doubled" in command(capsys, *words).err
    assert "Mean 12.00" in command(capsys, *words, "--wrapper", "tests.support.tasks:doubled").out
    assert kerasrl.evaluate("run", Paying, wrapper=doubled).mean == 12


@pytest.mark.parametrize("when", ["never", "before", "in a callback"])
def test_a_stock_task_that_was_changed_is_asked_for(when):
    env = gym.make("CartPole-v1")
    env.reset(seed=3), env.step(0), env.observation_space.sample()
    change = functools.partial(setattr, env.unwrapped, "gravity", 2.0)
    if when == "before":
        change()
    callbacks = [lambda progress: change()] * (when == "in a callback")
    dqn.learn(env, num_steps=4, eval_freq=0, callbacks=callbacks, **IDLE).save("model.keras")
    if when == "never":
        assert kerasrl.evaluate("model.keras", episodes=1).mean > 0
        return
    with pytest.raises(InputError, match=r"pass it to kerasrl\.evaluate"):
        kerasrl.evaluate("model.keras")


def test_ale_s_vector_environment_is_refused_with_the_name_to_use():
    with pytest.raises(InputError, match="Pass the game's name"):
        resolved("dqn", gym.make_vec("ALE/Pong-v5", 1))


def test_the_environment_s_own_longer_time_limit_holds():
    games = factory_of(wrappers.TimeLimit(Treadmill(10**9), 27_010)).make(
        1, np.random.default_rng()
    )
    ended = [x for _ in range(27_010) for x in games.step(np.zeros(1, int)).episodes]
    assert [episode.length for episode in ended] == [27_010]


def test_a_mask_in_info_is_used_and_then_needed():
    policy = dqn.learn(Locked("info"), num_steps=50, **IDLE)  # it asserts that actions are allowed
    assert policy.act(1, mask=[0, 1, 0]) == 1
    with pytest.raises(InputError, match=r'Pass mask=info\["action_mask"\]'):
        policy.act(1)
    assert not resolved("dqn", "Taxi-v4", action_masks=False)[1].spec.has_mask


def test_normalize_observation_is_refused_unless_its_statistics_are_fixed():
    env = wrappers.NormalizeObservation(Treadmill())
    with pytest.raises(InputError, match="use normalize_observations"):
        dqn.learn(env, num_steps=1, **IDLE)
    env.update_running_mean = False
    assert dqn.learn(env, num_steps=1, **IDLE).act([1.0]) in (0, 1)


def test_scores_are_the_task_s_own_under_normalize_reward():
    env = wrappers.ClipReward(wrappers.NormalizeReward(task := Paying(10.0, 5)), -2, 2)
    episodes, evaluations = played(dqn, env, num_steps=20, eval_freq=10, **IDLE)
    assert {x.score for x in episodes} == {x.mean for x in evaluations} == {50}
    assert env.env.env is task


class Dice(Treadmill):
    def __init__(self):
        super().__init__(3)
        self.bonus = random.random()

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.bonus + random.random() + np.random.rand(), *rest


@AGENTS
def test_the_seed_decides_the_global_streams_and_the_user_s_own_come_back(agent, settings):
    def scores(users_seed):
        random.seed(users_seed), np.random.seed(users_seed)
        episodes, (evaluation,) = played(agent, Dice, seed=1, num_steps=48, **settings)
        assert random.random() == random.Random(users_seed).random()
        assert np.random.rand() == np.random.RandomState(users_seed).rand()
        return [x.score for x in episodes] + evaluation.scores

    assert scores(5) == (second := scores(6)) and len(set(second)) == len(second)


class Drifting(Machine):
    """It never starts where it did before, and cannot be copied."""

    def __init__(self):
        super().__init__(100)
        self.lock = threading.Lock()

    def reset(self, **arguments):
        return np.random.default_rng().random(1, np.float32), super().reset(**arguments)[1]


def test_resuming_sends_no_old_action_to_a_system_that_is_elsewhere():
    settings = TINY_DQN | IDLE | {"save_dir": "run", "save_freq": 90, "num_steps": 95}
    with pytest.raises(Crash):
        dqn.learn(Drifting(), callbacks=[crash_at(92)], **settings)
    dqn.learn(env := Drifting(), **settings)
    assert sum(env.lengths) == 5 and len(rows("run/episodes.csv")) == 1


@pytest.mark.slow
def test_each_of_a3c_s_workers_has_its_own_environment():
    vector = gym.vector.SyncVectorEnv([functools.partial(Paying, pay) for pay in (1.0, 2.0)])
    scores = set()

    def has_both(progress):
        scores.update((x.env_index, x.score) for x in progress.games)
        return len(scores) > 1

    kerasrl.a3c.learn(vector, stopping_criterion=has_both, eval_freq=0, hidden=[4], quiet=True)
    assert scores == {(0, 2), (1, 4)}
