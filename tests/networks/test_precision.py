import numpy as np
import pytest
import tensorflow as tf

from kerasrl import dqn
from kerasrl.core import startup
from tests.support.parts import actor_critic, q_learner
from tests.support.runs import resolved

pytestmark = pytest.mark.usefixtures("without_xla")

FRAMES = np.random.default_rng(0).integers(256, size=(2, 4, 24, 24), dtype=np.uint8)


def network_of(agent, **settings):
    settings |= {"screen_size": 24, "layer_norm": True}
    if agent == "dqn":
        return q_learner("Pong", **settings).model
    return actor_critic(agent, "Pong", **settings)[0].torso


@pytest.mark.parametrize(("agent", "torso"), [("dqn", "small"), ("ppo", "impala")])
def test_mixed_precision_is_close_to_float32_and_leaves_the_model_in_it(agent, torso):
    def run(network):
        with tf.GradientTape() as tape:
            outputs = network(network.weights, FRAMES)
            loss = tf.reduce_sum(outputs**2)
        return outputs, tape.gradient(loss, network.weights)[0]

    plain, mixed = (network_of(agent, torso=torso, mixed_precision=on) for on in (False, True))
    expected = run(plain)
    for exact, rounded in zip(expected, tf.function(run)(mixed), strict=True):
        assert rounded.dtype == tf.float32
        assert 1e-4 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.3
    np.testing.assert_array_equal(mixed.body(mixed.inputs(FRAMES)), expected[0])


@pytest.fixture
def processor(monkeypatch, tmp_path):
    """The file of the processor's flags, on a machine without a GPU."""
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")
    monkeypatch.setattr(startup, "CPU_INFO", tmp_path / "cpuinfo")
    startup.CPU_INFO.write_text("flags : avx512f avx512_bf16")
    return startup.CPU_INFO


def is_mixed(env="Pong", config=None, **settings):
    return resolved("dqn", env, config, **settings)[0].mixed_precision


@pytest.mark.usefixtures("processor")
def test_it_is_the_default_only_of_pixels_without_a_preset():
    assert is_mixed()
    assert not is_mixed(config="atari")
    assert not is_mixed("Pong-ram-v4")
    assert not is_mixed(reuse_patches=True)


def test_it_is_no_default_where_it_would_be_slower(processor, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("TF_ENABLE_ONEDNN_OPTS")  # as when the user has imported TensorFlow first
        assert not is_mixed()
    processor.write_text("flags : avx512f")
    assert not is_mixed()


def test_a_run_keeps_it_until_it_moves_to_a_processor_without_it(processor):
    small = {"screen_size": 36, "hidden": [4], "num_envs": 1, "replay_buffer_size": 100}
    dqn.learn("Pong", num_steps=4, eval_freq=0, save_dir="run", **small)
    assert is_mixed(save_dir="run")
    processor.write_text("flags : avx2")
    assert not is_mixed(save_dir="run")
    assert is_mixed(save_dir="run", mixed_precision=True)
