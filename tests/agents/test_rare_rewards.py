"""What finds a distant goal: correlated noise, small advantages, novelty; and small grids."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import kerasrl
from kerasrl import InputError, dqn, ppo
from kerasrl.agents.common.off_policy.explorer import PINK, WHITE, Noise
from kerasrl.agents.common.on_policy.network import build_network
from kerasrl.core.actions import DiscreteActions
from kerasrl.core.specs import EnvSpec
from kerasrl.networks.novelty import Hashes, NoveltyBonus
from kerasrl.replay.rollout import Rollout
from kerasrl.training.run import Run
from tests.support.runs import SMALL, Crash, assert_same_run, crash_at, experiment_of, resolved


class Lock(gym.Env):
    """Pays only for twelve right choices in a row, out of three. A wrong one starts over."""

    observation_space, action_space = spaces.Discrete(13), spaces.Discrete(3)
    CODE = (2, 0, 1, 1, 0, 2, 1, 2, 0, 0, 2, 1)

    def __init__(self, prize=1):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        self.right = self.steps = 0
        return 0, {}

    def step(self, action):
        self.right, self.steps = (
            (self.right + 1) * (action == self.CODE[self.right]),
            self.steps + 1,
        )
        return self.right, self.prize * (self.right == 12), self.right == 12, self.steps == 30, {}


def board(shape):
    attributes = {
        "observation_space": spaces.Box(0, 1, shape, bool),
        "action_space": Lock.action_space,
    }
    return type("Board", (gym.Env,), attributes | {"reset": _reset, "step": _step})


def _reset(self, *, seed=None, options=None):
    gym.Env.reset(self, seed=seed)
    return self.np_random.random(self.observation_space.shape) < 0.2, {}


def _step(self, action):
    return _reset(self)[0], action, False, False, {}


@pytest.mark.parametrize(("memories", "correlation"), [(WHITE, 0), (PINK, 0.256)])
def test_noise_is_standard_and_pink_noise_remembers(memories, correlation):
    noise, rng = Noise(memories, (200, 2)), np.random.default_rng(0)
    drawn = np.array([noise.draw(rng) for _ in range(600)])[200:]
    assert drawn.std() == pytest.approx(1, abs=0.03)
    # After 20 steps: the mean of exp(-20), exp(-20 / 4), exp(-20 / 16) and exp(-20 / 64).
    assert (drawn[20:] * drawn[:-20]).mean() == pytest.approx(correlation, abs=0.04)


@pytest.mark.parametrize("agent", ["ppo", "a2c"])
def test_an_untrained_critic_has_no_slope_to_steer_by(agent):
    def spread(**settings):
        run = Run(experiment_of(agent, **settings))
        network = build_network(run.settings, run)[0]
        observations = np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32)
        return np.std(network.step(observations, np.zeros((64, 0), np.float32))[1])

    assert spread() < 0.01
    assert spread(value_gain=1) == pytest.approx(100 * spread(), rel=1e-3)
    assert spread(shared_torso=True) == spread(shared_torso=True, value_gain=1)


def test_advantages_that_are_only_noise_stay_small():
    def standardized(size):
        rollout = Rollout(*[np.array([[0.0, 2 * size]])] * 8)
        return rollout.with_standard_advantages(0.3).advantages[0]

    assert standardized(0.003) == pytest.approx([-0.01, 0.01], rel=1e-3)
    assert standardized(30) == pytest.approx([-1, 1], rel=1e-3)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_bonus_is_paid_once_an_episode_and_falls_with_their_root_in_any_units(scale):
    spec = EnvSpec("vector", (40,), "float32", DiscreteActions(2))
    novelty = NoveltyBonus(Hashes(spec, np.random.default_rng(0)), lambda step: 2, num_envs=1)
    frames = scale * (7 + np.eye(40, dtype=np.float32)[:3])
    for counts in ([899, 399, 0], [0, 0, 2]):  # the last varies only after the scales are fitted
        episodes_of_one_step = np.repeat(frames, counts, 0)[None]
        novelty(episodes_of_one_step, np.ones((1, sum(counts)), bool))
    novelty(frames[None, [2, 2]], np.zeros((1, 2), bool))  # this episode goes on below
    paid = novelty(frames[None, [2, 0, 1, 0, 2]], np.array([[False, False, False, True, False]]))
    bonus = np.array([0, 0.01 + 0.03 / 30, 0.01 + 0.03 / 20, 0, 0.01 + 0.03 / 2])
    np.testing.assert_allclose(paid[0], 2 * (bonus - bonus.mean()), rtol=1e-5)


def test_novelty_keeps_ppo_trying_every_action():
    assert [resolved("ppo", Lock, novelty=x)[0].entropy_coef for x in (0, 1)] == [0.01, 0.05]


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "steps", "prize"), [(dqn, 20_000, 1e-3), (ppo, 30_000, 1e3)])
def test_novelty_opens_a_lock_and_leaves_the_true_value(agent, steps, prize):
    settings = {"num_steps": steps, "eval_freq": 0, "quiet": True, "env_kwargs": {"prize": prize}}
    policy = agent.learn(Lock, novelty=1, **settings)
    assert kerasrl.evaluate(policy, episodes=1).scores == [prize]
    outputs = policy.predict([11])
    assert outputs.get("q_values", outputs.get("value")).max() == pytest.approx(prize, rel=0.1)


@pytest.mark.usefixtures("without_xla")
@pytest.mark.parametrize("agent", ["dqn", "ppo"])
def test_novelty_resumes_exactly(agent, monkeypatch):
    monkeypatch.setattr("kerasrl.networks.novelty.WARM_UP_STEPS", 80)
    learn, settings = getattr(kerasrl, agent).learn, SMALL[agent] | {"novelty": 1, "save_freq": 48}
    learn(save_dir="whole", **settings)
    for step in (60, 110):
        with pytest.raises(Crash):
            learn(save_dir="resumed", callbacks=[crash_at(step)], **settings)
    learn(save_dir="resumed", **settings)
    assert_same_run("resumed", "whole")


@pytest.mark.usefixtures("without_xla")
def test_a_run_whose_reward_never_varied_says_what_to_try(caplog):
    ppo.learn(**SMALL["ppo"])  # CartPole pays 1 at every step, but for longer or shorter
    assert "--novelty" not in caplog.text
    ppo.learn(**SMALL["ppo"] | {"env": Lock})
    said = caplog.text
    assert "Every step paid 0" in said and "--novelty" in said and "demonstrations=" in said
    caplog.clear()
    ppo.learn(**SMALL["ppo"] | {"env": Lock, "novelty": 1})
    assert "try more steps" in caplog.text and "--novelty" not in caplog.text
    with pytest.raises(InputError, match="needs --normalize-rewards"):
        ppo.learn(Lock, novelty=1, normalize_rewards=False)


@pytest.mark.usefixtures("without_xla")
@pytest.mark.parametrize(("shape", "channels"), [((6, 7, 2), 2), ((3, 5, 5), 3), ((5, 5, 9), 9)])
def test_a_small_grid_is_convolved_with_one_scale_for_each_channel(shape, channels):
    policy = dqn.learn(board(shape), num_steps=16, num_envs=1, eval_freq=0, quiet=True)
    shapes = {x.path: tuple(x.shape) for x in policy.model.weights}
    assert shapes["conv_1/kernel"] == (3, 3, channels, 16)
    assert shapes["running_observation/moving_mean"] == (channels,)


def test_tables_tiny_boards_and_presets_keep_to_dense_layers():
    assert {resolved("dqn", board(x))[0].torso for x in [(10, 10), (3, 3, 2), (2, 4, 30)]} == {
        "mlp"
    }
    assert resolved("dqn", board((6, 7, 2)), "cartpole")[0].torso == "mlp"
