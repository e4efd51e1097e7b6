import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

import kerasrl
from kerasrl import InputError, TrainingError
from kerasrl.core.errors import WorkerError
from kerasrl.envs.workers import Workers
from tests.support.envs import factory_of
from tests.support.runs import (
    TINY_DQN,
    assert_same_run,
    python,
    resolved,
    saved_step,
    wait_until,
)
from tests.support.simulators import Fragile, normalized

SMALL_PPO = {"num_steps": 240, "rollout_steps": 8, "minibatches": 2, "epochs": 1, "hidden": [8]}
pytestmark = pytest.mark.usefixtures("without_xla")

SMALL = {"dqn": TINY_DQN | {"num_steps": 240}, "ppo": SMALL_PPO | {"eval_freq": 0, "quiet": True}}


class Film:
    def __init__(self):
        self.sums = []

    def show(self, render):
        self.sums.append(render().sum())

    def cut(self):
        self.sums.append(None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Breakout-ram", {"levels": True, "max_episode_steps": 25}),
        ("Taxi-v4", {"action_masks": True, "max_episode_steps": 25}),
    ],
)
def test_steps_pictures_and_states_are_the_same_with_workers(env, settings):
    def played(processes):
        film, rng = Film(), np.random.default_rng(1)
        envs = factory_of(env, **settings).make(
            3, np.random.default_rng(0), camera=film, workers=Workers(processes, 60)
        )
        steps = [envs.step(envs.spec.random_actions(envs.observations, rng)) for _ in range(60)]
        state = envs.get_state()
        envs.close()
        return steps, film.sums, state

    np.testing.assert_equal(played(2), played(0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "fault", "cause"),
    [
        ("dqn", "raise", "the valve is stuck"),
        ("dqn", "reset", "no licence"),
        ("dqn", "hang", "has not answered for 2 s"),
        ("ppo", "die", "crashed with status 3"),
    ],
)
def test_a_failed_worker_ends_the_run_saved_and_it_resumes_exactly(agent, fault, cause):
    learn = getattr(kerasrl, agent).learn
    settings = SMALL[agent] | {"num_envs": 3, "log_info": ["angle"], "save_freq": 0}
    learn(Fragile, save_dir="whole", **settings)
    Path("fault").write_text(fault)
    patience = {"env_timeout": 1} if fault == "hang" else {}
    with pytest.raises(TrainingError, match=f"worker [01].*{cause}"):
        learn(Fragile, save_dir="broken", env_workers=2, **patience, **settings)
    assert 0 < saved_step("broken") < 240 and Path("broken/final.keras").exists()
    assert not [x for x in psutil.Process().children() if "spawn_main" in " ".join(x.cmdline())]
    started = [int(path.name[4:]) for path in Path().glob("pid-*")]
    wait_until(lambda: not any(map(is_running, started)), patience=10)

    Path("fault").unlink()
    learn(Fragile, save_dir="broken", env_workers=int(fault == "raise"), **settings)
    assert_same_run("broken", "whole")


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_the_consoles_of_a_killed_worker_are_not_lost():
    factory, actions = factory_of("Seaquest-ram", sticky_actions=0.25), np.array([2, 5])
    whole, resumed = (factory.make(2, np.random.default_rng(0)) for _ in range(2))
    broken = factory.make(2, np.random.default_rng(0), workers=Workers(2, 60))
    for _ in range(50):
        whole.step(actions), broken.step(actions)
    (group,) = broken.backend.pool.groups
    group.processes[1].end()
    with pytest.raises(WorkerError, match="worker 1 was killed by signal 9"):
        broken.step(actions)
    resumed.set_state(broken.get_state())
    broken.close()
    for actions in np.random.default_rng(0).integers(18, size=(30, 2)):
        np.testing.assert_equal(resumed.step(actions), whole.step(actions))


@pytest.mark.slow
def test_evaluation_in_workers_sees_the_statistics_of_training():
    settings = SMALL["ppo"] | {"num_envs": 2, "eval_freq": 1000, "eval_episodes": 3}
    policies = [
        kerasrl.ppo.learn(normalized, save_dir=f"run{n}", env_workers=n, **settings) for n in (0, 1)
    ]
    assert_same_run("run1", "run0")
    assert kerasrl.evaluate(policies[0]) == kerasrl.evaluate(policies[1])


@pytest.mark.slow
def test_a_script_needs_no_main_guard():
    Path("script.py").write_text(
        "import gymnasium as gym, kerasrl\n"
        "class Own(gym.RewardWrapper):\n"
        "    def reward(self, reward): return 2\n"
        f"settings = {TINY_DQN | {'num_envs': 2, 'env_workers': 2}}\n"
        "policy = kerasrl.dqn.learn(Own(gym.make('CartPole-v1')), **settings)\n"
        "result = kerasrl.evaluate(policy, episodes=1)\n"
        "print(result.scores[0] / result.lengths[0])"
    )
    assert python("script.py")[:2] == (0, "2.0\n")


def test_an_environment_that_cannot_travel_is_refused():
    lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be sent to a worker"):
        kerasrl.dqn.learn(lambda: lock and Fragile(), env_workers=1, save_dir="run", **TINY_DQN)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("agent", "env", "settings", "message"),
    [
        ("dqn", "Pong", {"env_workers": 2}, "played in threads already"),
        ("a3c", "CartPole-v1", {"env_workers": 2}, "in workers already"),
        ("ppo", "CartPole-v1", {"env_timeout": 5}, "needs --env-workers"),
    ],
)
def test_workers_are_refused_where_they_would_do_nothing(agent, env, settings, message):
    with pytest.raises(InputError, match=message):
        resolved(agent, env, **settings)
