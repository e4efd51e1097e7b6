import contextlib
import copy
import sys
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from kerasrl import InputError, TrainingError
from tests.support.envs import Faulty, Noise, Paying, Treadmill, Unrepeatable, envs_of, factory_of


def test_time_limits_and_game_ends_stay_distinct():
    step = envs_of(Treadmill(1)).step(np.zeros(1, int))
    assert (step.truncated[0], step.terminated[0]) == (True, False)
    envs = envs_of("CartPole-v1")
    step = next(step for step in iter(lambda: envs.step(np.zeros(1, int)), None) if step.episodes)
    assert (step.truncated[0], step.terminated[0]) == (False, True)
    assert abs(step.last_observations[0, 2]) > 0.2 > abs(step.observations[0, 2])


def test_an_endless_environment_is_cut_off():
    envs = envs_of(Treadmill(10**9), 2, max_episode_steps=3)
    games = [game for _ in range(6) for game in envs.step(np.zeros(2, int)).episodes]
    assert [game[:4] for game in games] == [
        (3, 3, 0, 6),
        (3, 3, 1, 6),
        (3, 3, 0, 12),
        (3, 3, 1, 12),
    ]


def test_gymnasium_s_frame_stack_is_unwrapped_so_frames_are_stored_once():
    task = factory_of(gym.wrappers.FrameStackObservation(gym.make("CartPole-v1"), 3))
    assert (task.spec.frame_shape, task.spec.shape) == ((4,), (3, 4))
    assert task.protocol()["custom_env"]
    assert not factory_of(gym.make("CartPole-v1")).protocol()["custom_env"]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("Pongg", "Did you mean Pong"),
        ("CartPol-v1", "Did you mean CartPole-v1"),
        ("missing_module:Env-v0", "missing_module"),
        (lambda: 3, "a gymnasium.Env"),
    ],
)
def test_unusable_environments_are_refused(env, message):
    with pytest.raises(InputError, match=message):
        factory_of(env)


@pytest.mark.parametrize(("env", "extra"), [("LunarLander-v3", "box2d"), ("Hopper-v5", "mujoco")])
def test_a_task_that_needs_a_missing_extra_names_it(env, extra, monkeypatch):
    for name in [name for name in sys.modules if name.startswith(f"gymnasium.envs.{extra}")]:
        monkeypatch.delitem(sys.modules, name)
    for name in ("Box2D", "mujoco"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(InputError, match=f"needs the extra {extra}"):
        factory_of(env)


def test_an_instance_that_cannot_be_copied_says_what_to_pass():
    env = Treadmill()
    env.lock = threading.Lock()
    with pytest.raises(InputError, match="Pass a function"):
        envs_of(env, 2)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", "fell over"),
        ("nan", "non-finite"),
        ("shape", r"shape \(3,\)"),
        ("reward", "reward inf"),
    ],
)
def test_a_faulty_environment_is_named(fault, message):
    with pytest.raises(TrainingError, match=message):
        envs_of(Faulty(fault)).step(np.zeros(1, int))


def test_episodes_in_progress_are_restored():
    actions = np.random.default_rng(0).integers(2, size=(80, 3))
    original, restored = envs_of("CartPole-v1", 3, 1), envs_of("CartPole-v1", 3, 2)
    for row in actions[:40]:
        original.step(row)
    restored.set_state(copy.deepcopy(original.get_state()))
    for row in actions[40:]:
        np.testing.assert_equal(tuple(restored.step(row)), tuple(original.step(row)))


def test_an_environment_that_cannot_be_restored_starts_new_episodes_and_says_so(caplog):
    envs = envs_of(Unrepeatable(5))
    envs.step(np.zeros(1, int))
    envs.set_state(envs.get_state())
    assert envs.restarted
    assert "Starting new episodes" in caplog.text
    assert [len(envs.step(np.zeros(1, int)).episodes) for _ in range(5)] == [0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("space", "observation", "types"),
    [
        (spaces.Box(0, 1, (2,), np.uint8), np.array([0.1, 0.9]), "float64 .* uint8"),
        (spaces.Box(0, 255, (2,), np.uint8), np.array([-1, 300]), "int64 .* uint8"),
        (spaces.Box(0, 1, (2,), np.float16), np.array([0, 1e9]), "float64 .* float16"),
        (spaces.Discrete(2), 0.5, "float64 .* int64"),
    ],
)
def test_observations_that_their_space_s_type_cannot_hold_are_refused(space, observation, types):
    env = Noise(space)
    env.reset = lambda seed: (observation, {})
    with pytest.raises(TrainingError, match=types):
        factory_of(env).make(1, np.random.default_rng(0), training=True)


def test_observations_of_another_type_that_lose_nothing_are_taken():
    env = Noise(spaces.Box(0, 255, (2,), np.uint8))
    env.reset = lambda seed: ([3.0, 255.0], {})
    assert envs_of(env).observations.tolist() == [[3, 255]]


@pytest.mark.parametrize("reward", [np.array([2.5]), [2.5], np.array([[2.5]]), np.float32(2.5)])
def test_a_reward_is_any_one_number(reward):
    assert envs_of(Paying(reward)).step(np.zeros(1, int)).rewards.tolist() == [2.5]


@pytest.mark.parametrize("reward", [np.ones(2), None])
def test_a_reward_that_is_not_one_number_is_named(reward):
    with pytest.raises(TrainingError, match=r"the reward .* is not one number"):
        envs_of(Paying(reward)).step(np.zeros(1, int))


def first_episode_length(env, **settings):
    envs = factory_of(env, **settings).make(1, np.random.default_rng(0), training=True)
    with contextlib.closing(envs):
        return next(
            s for s in iter(lambda: envs.step(np.ones(1, int)), None) if s.episodes
        ).episodes[0][1]


@pytest.mark.parametrize(("limit", "length"), [(None, 200), (50, 50), (300, 300)])
def test_max_episode_steps_takes_the_place_of_the_time_limit(limit, length):
    env = gym.make("MountainCar-v0")
    for source in ("MountainCar-v0", env):
        assert first_episode_length(source, max_episode_steps=limit) == length
    assert first_episode_length(env) == 200  # the user's instance has its own limit back


def test_a_registered_id_beats_the_atari_game_of_that_name(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Tetris-v0", Treadmill)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert (factory_of("Tetris-v0").spec.shape, factory_of("Tetris").rom) == ((1,), "tetris")


class Repeat(gym.Wrapper):
    def step(self, action):
        return [self.env.step(action) for _ in range(2)][-1]


@pytest.mark.parametrize(
    ("wrap", "frameskip", "expected"),
    [
        (lambda env: env, 4, (4, 0.25, None)),
        (lambda env: gym.wrappers.AtariPreprocessing(env, 0, 3, 42), 1, (3, 0.25, 42)),
        (lambda env: env, (2, 5), (None, 0.25, None)),
        (Repeat, 4, (None, None, None)),
    ],
)
def test_a_game_that_was_wrapped_by_hand_has_its_true_protocol_or_none(wrap, frameskip, expected):
    protocol = factory_of(wrap(gym.make("ALE/Seaquest-v5", frameskip=frameskip))).protocol()
    assert (protocol["frame_skip"], protocol["sticky_actions"], protocol["screen_size"]) == expected
