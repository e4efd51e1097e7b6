import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasrl.replay.sum_tree import SumTree


def test_the_root_is_the_sum_after_1e5_updates_with_repeats():
    tree, rng = SumTree(1500), np.random.default_rng(0)
    for _ in range(1000):
        tree.set(rng.integers(750, size=100) * 2, 10 ** rng.uniform(-8, 8, 100))
    assert tree.total == pytest.approx(tree.leaves.sum(), rel=1e-14)
    drawn = tree.find(np.append(rng.random(10_000), [0, np.nextafter(1, 0), 1]))
    assert (drawn % 2 == 0).all()


@given(st.integers(1, 2000), st.dictionaries(st.integers(0, 1999), st.integers(1, 9), min_size=1))
def test_finding_agrees_with_a_running_sum(size, weights):
    tree, plain = SumTree(size), np.zeros(size)
    for index, weight in weights.items():
        tree.set(np.array([index % size]), float(weight))
        plain[index % size] = weight
    points = np.arange(plain.sum()) + 0.5
    assert (
        tree.find(points / plain.sum()).tolist() == np.searchsorted(plain.cumsum(), points).tolist()
    )


@pytest.mark.parametrize("priority", [np.nan, np.inf, -1])
def test_a_bad_priority_raises_and_changes_nothing(priority):
    tree = SumTree(4)
    with pytest.raises(ValueError, match="priority"):
        tree.set(np.arange(2), np.array([1, priority]))
    assert tree.total == 0
