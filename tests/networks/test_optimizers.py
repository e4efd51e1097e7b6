import keras
import numpy as np
import pytest
import tensorflow as tf

from kerasrl.networks.optimizers import Adam, KerasOptimizer, RMSProp, clipped


def test_fused_adam_takes_keras_s_steps_and_clips_the_joint_norm():
    rng = np.random.default_rng(0)
    start = [rng.normal(size=shape).astype(np.float32) for shape in ((3, 5), (5,))]
    ours, theirs = [tf.Variable(x) for x in start], [keras.Variable(x) for x in start]
    fused, plain = Adam(ours, 1e-2), keras.optimizers.Adam(0.1, epsilon=1e-2, global_clipnorm=4.0)
    for _ in range(10):
        gradients = [tf.constant(rng.normal(size=x.shape), tf.float32) for x in start]
        fused.apply(clipped(gradients, tf.linalg.global_norm(gradients), 4.0), tf.constant(0.1))
        plain.apply(gradients, theirs)
    for mine, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine.numpy(), expected.numpy(), atol=1e-5)


@pytest.mark.parametrize(("style", "step"), [("keras", 0.316), ("tf1", 0.001005), ("torch", 9.09)])
def test_rmsprop_s_first_step(style, step):
    weight = tf.Variable([0.0])
    RMSProp([weight], 0.99, 1e-5, style).apply([tf.constant([1e-3])], tf.constant(1.0))
    assert -weight.numpy()[0] == pytest.approx(step, rel=1e-3)


@pytest.mark.parametrize(("own_rate", "expected"), [(True, -1.0), (False, -6.0)])
def test_a_keras_optimizer_keeps_its_rate_unless_given_one(own_rate, expected):
    weight = tf.Variable([0.0])
    optimizer = KerasOptimizer(keras.optimizers.SGD(0.5), [weight], [], own_rate)
    optimizer.apply([tf.constant([2.0])], tf.constant(3.0))
    assert weight.numpy()[0] == expected


@pytest.mark.parametrize(("style", "step"), [("keras", 1 / (1 + 1000**0.5)), ("torch", 0.5)])
def test_adam_s_first_step_for_a_gradient_as_large_as_epsilon(style, step):
    weight = tf.Variable([0.0])
    Adam([weight], 1e-4, style).apply([tf.constant([1e-4])], tf.constant(1.0))
    assert -weight.numpy()[0] == pytest.approx(step, rel=1e-3)


def test_weight_decay_shrinks_a_kernel_beside_adam_s_step_and_spares_a_bias():
    kernel, bias = tf.Variable([[2.0]]), tf.Variable([2.0])
    adam = Adam([kernel, bias], weight_decay=0.5)
    adam.apply([tf.constant([[3.0]]), tf.constant([3.0])], tf.constant(0.1))
    assert kernel.numpy().item() == pytest.approx(2 * 0.95 - 0.1, abs=1e-5)
    assert bias.numpy().item() == pytest.approx(2 - 0.1, abs=1e-5)


def test_the_lasso_takes_one_amount_from_each_input_of_the_first_kernel_and_stops_at_zero():
    first, second = (tf.Variable([[1.0, -7.0], [0.1, 0.1], [0.0, 0.0]]) for _ in range(2))
    Adam([first, second], input_lasso=0.5).apply([tf.zeros((3, 2))] * 2, tf.constant(1.0))
    np.testing.assert_allclose(first.numpy(), [[0.9, -6.3], [0, 0], [0, 0]], atol=1e-6)
    np.testing.assert_allclose(second.numpy()[0], [1, -7])
