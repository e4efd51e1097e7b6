"""The details in which Dopamine's agents differ from the defaults."""

import numpy as np
import pytest
import tensorflow as tf

import kerasrl
from kerasrl import CategoricalHead, InputError
from tests.support.parts import q_learner
from tests.support.runs import TINY_DQN, resolved


@pytest.mark.parametrize(
    ("name", "head", "n_step", "prioritized", "rate", "epsilon"),
    [
        ("dqn", "scalar", 1, False, 6.25e-5, 1.5e-4),
        ("c51", "categorical", 1, False, 2.5e-4, 3.125e-4),
        ("rainbow", "categorical", 3, True, 6.25e-5, 1.5e-4),
        ("qrdqn", "quantile", 3, True, 5e-5, 3.125e-4),
        ("iqn", "implicit_quantile", 3, False, 5e-5, 3.125e-4),
    ],
)
def test_a_shortened_run_keeps_the_published_recipe(name, head, n_step, prioritized, rate, epsilon):
    s, _ = resolved("dqn", "Boxing", f"dopamine_{name}", num_steps=500_000)
    assert (s.head, s.multi_step, s.prioritized) == (head, n_step, prioritized)
    assert (s.lr(400_000), s.adam_epsilon, s.batch_size, s.gamma) == (rate, epsilon, 32, 0.99)
    steps = (0, 20_000, 145_000, 270_000, 500_000)
    assert [s.exploration(step) for step in steps] == pytest.approx([1, 1, 0.505, 0.01, 0.01])
    assert not (s.double_q or s.max_grad_norm or s.terminal_on_life_loss or s.noop_max)
    assert not prioritized or s.beta_schedule(0) == s.beta_schedule(500_000) == 0.5
    assert not s.unmet_needs().keys() & s.from_file


def test_the_network_has_7744_features_and_dopamine_s_initial_weights():
    network = q_learner(
        "Breakout", padding="same", weight_init="variance_scaling", hidden=[64]
    ).model
    kernel, bias = (weight.numpy() for weight in network.weights[6:8])
    assert kernel.shape == (7744, 64) and not bias.any()
    assert np.abs(kernel).max() == pytest.approx((3 / 3**0.5 / 7744) ** 0.5, rel=1e-3)


@pytest.mark.parametrize(("name", "priority"), [("kl", 0), ("cross_entropy", np.log(2))])
def test_a_perfect_prediction_keeps_its_entropy_as_a_cross_entropy_priority(name, priority):
    logits = tf.constant([[-50.0, 0.0, 0.0]])  # the return 0.5 is halfway between two atoms
    _, found = CategoricalHead(3, -1, 1, name).loss(logits, logits, tf.fill([1], 0.5), tf.zeros(1))
    assert found.numpy()[0] == pytest.approx(priority, abs=1e-6)


def test_acting_draws_so_many_fractions():
    network = q_learner(
        "CartPole-v1", head="implicit_quantile", nb_atoms=6, acting_fractions=2
    ).network
    observations, seeds = tf.ones((1, 4)), tf.constant([[1, 2], [3, 4]])
    outputs = network.model(network.weights, observations, seed=seeds[0], draws=2).numpy()
    assert len(set(outputs[0, 0, 6:])) == 2
    first, second = (network.q_values(observations, seed=seed).numpy() for seed in seeds)
    np.testing.assert_allclose(first, outputs[..., :6].mean(axis=2), atol=1e-6)
    assert not np.allclose(first, second)
    with pytest.raises(InputError, match="must divide"):
        resolved("dqn", head="implicit_quantile", nb_atoms=6, acting_fractions=4)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["dopamine_iqn", "dopamine_rainbow", "rainbow_100k"])
def test_a_preset_trains(preset):
    small = {name: TINY_DQN[name] for name in ("hidden", "batch_size", "eval_freq", "quiet")}
    seen = []
    kerasrl.dqn.learn(
        "Qbert", config=preset, num_steps=60, learning_starts=40, callbacks=[seen.append], **small
    )
    assert seen[-1].metrics["gradient_norm"] > 0
