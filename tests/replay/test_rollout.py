import numpy as np
import pytest

from kerasrl.replay.rollout import Rollout, generalized_advantages


def advantages(*columns, gamma, gae_lambda):
    arrays = (np.array([column]) for column in columns)
    return generalized_advantages(*arrays, gamma=gamma, gae_lambda=gae_lambda)[0].tolist()


@pytest.mark.parametrize(("terminal", "expected"), [(False, 2.3), (True, 0.5)])
def test_a_time_limit_bootstraps_and_a_terminal_does_not(terminal, expected):
    found = advantages(
        [1, 50], [0.5, 0], [2, 0], [terminal, False], [True, False], gamma=0.9, gae_lambda=1
    )
    assert found[0] == pytest.approx(expected)


def test_errors_are_carried_back_by_gamma_lambda():
    # The one-step errors are 1 + 1 - 1 = 1, 2 + 2 - 2 = 2 and 4 + 8 - 4 = 8.
    never = [False] * 3
    found = advantages([1, 2, 4], [1, 2, 4], [2, 4, 16], never, never, gamma=0.5, gae_lambda=0.5)
    assert found == [2, 4, 8]


def test_a_lost_life_ends_the_return_though_the_game_goes_on():
    assert (
        advantages([1, 9], [0, 7], [7, 0], [True, False], [False] * 2, gamma=1, gae_lambda=1)[0]
        == 1
    )


def test_sequences_stay_within_one_environment():
    rollout = Rollout(*[np.arange(8.0).reshape(2, 4)] * 8)
    assert rollout.in_sequences(2).select(np.array([3, 1])).actions.tolist() == [[6, 7], [2, 3]]
    standard = rollout.with_standard_advantages().advantages
    assert (standard.mean(), standard.std()) == pytest.approx((0, 1), abs=1e-4)
    assert rollout.explained_variance() == 1
    assert rollout._replace(values=rollout.values / 2).explained_variance() == 0.75
