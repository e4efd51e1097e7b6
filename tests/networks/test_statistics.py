import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasrl.networks.statistics import discounted_returns, return_sizes, robust_moments

NORMAL = np.random.default_rng(0).normal(290, 2, 1000)


def moments(column):
    column = np.asarray(column, float)[:, None]
    return [x.item() for x in robust_moments(column, np.ptp(column, axis=0))]


def test_ordinary_numbers_have_their_plain_mean_and_deviation():
    assert moments([1, 3, 5, 7]) == pytest.approx([4, 5**0.5])
    assert moments(NORMAL) == pytest.approx([NORMAL.mean(), NORMAL.std()])


@given(st.lists(st.floats(1e3, 1e30) | st.floats(-1e30, -1e3), max_size=50))
def test_a_few_wild_readings_change_nothing(wild):
    assert moments([*NORMAL, *wild]) == pytest.approx(moments(NORMAL))


@pytest.mark.parametrize("column", [NORMAL, [-1, 1] * 500], ids=["continuous", "two values"])
def test_a_code_for_a_missing_value_changes_nothing_though_it_is_common(column):
    assert moments([*column, *[-9999] * 300]) == pytest.approx(moments(column))


def test_a_rare_flag_counts_for_five_deviations_even_if_the_sample_missed_it():
    assert moments([0] * 999 + [3]) == pytest.approx([0.003, 0.6])
    assert robust_moments(np.zeros((9, 1)), np.array([3.0]))[1] == pytest.approx(0.6)


def test_returns_by_hand():
    rewards, terminals = np.array([[4.0, 4, -6, 2]]).T, np.array([[False, True, False, False]]).T
    assert discounted_returns(rewards, terminals, 0.5).ravel().tolist() == [6, 4, -5, 2]


@given(st.integers(1, 300), st.sampled_from([0, 0.5, 0.99, 1]))
def test_returns_are_those_of_the_plain_recursion(steps, gamma):
    rng = np.random.default_rng(steps)
    rewards, terminals = rng.random((steps, 2)), rng.random((steps, 2)) < 0.02
    expected = [np.zeros(2)]
    for reward, terminal in zip(rewards[::-1], terminals[::-1], strict=True):
        expected.append(reward + gamma * expected[-1] * ~terminal)
    np.testing.assert_allclose(discounted_returns(rewards, terminals, gamma), expected[:0:-1], 0.02)


@pytest.mark.parametrize(
    ("times", "sizes"),
    [([100], (1, 1)), ([100, 101, 102], (1, 1)), ([100, 500], (1, 1)), ([100, 500, 900], (3, 1e6))],
)
def test_a_reward_sets_the_size_only_once_it_has_recurred(times, sizes):
    rewards = np.ones((1000, 8))
    rewards[times] = -1e6
    assert return_sizes(rewards, np.ones_like(rewards, bool), 0.99) == sizes


def test_the_only_reward_so_far_sets_the_size():
    rewards, terminals = np.zeros((1000, 1)), np.ones((1000, 1), bool)
    assert return_sizes(rewards, terminals, 0.99) == (0, 0)
    rewards[700] = 50
    assert return_sizes(rewards, terminals, 0.99) == (50, 50)
