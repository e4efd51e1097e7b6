"""What would go wrong after training, or on resuming, is found before the first step."""

import os
import shutil

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from keras.layers import Dense, Lambda
from keras.optimizers import SGD, Adam

import kerasrl
from kerasrl import InputError, dqn
from tests.support.envs import Noise, Treadmill, licensed
from tests.support.runs import TINY_DQN, files, saved_step

pytestmark = pytest.mark.usefixtures("without_xla")

SHORT = TINY_DQN | {"save_dir": "run", "num_steps": 12, "learning_starts": 1000}


def never(progress):
    pytest.fail("it trained")


@pytest.mark.parametrize("eval_episodes", [1, 10])
def test_a_function_that_returns_one_environment_again_is_refused(eval_episodes):
    env = gym.make("CartPole-v1")
    settings = SHORT | {"eval_freq": 6, "eval_episodes": eval_episodes}
    with pytest.raises(InputError, match="one environment twice"):
        dqn.learn(lambda: gym.Wrapper(env), callbacks=[never], **settings)
    assert not os.listdir()


def test_such_a_function_serves_a_run_that_needs_only_one():
    env = gym.make("CartPole-v1")
    assert dqn.learn(lambda: env, **SHORT | {"save_dir": None}).act(env.reset()[0]) in (0, 1)


def test_too_few_environments_for_evaluation_are_refused():
    env = licensed(3)
    with pytest.raises(InputError, match=r"Evaluation needs 10 more.*no licence left"):
        dqn.learn(env, callbacks=[never], **SHORT | {"eval_freq": 6})
    assert not os.listdir() and env.in_use == 0


class Unregistered(keras.Layer):
    def call(self, x):
        return 2 * x


@keras.saving.register_keras_serializable("tests")
class Forgetful(keras.Layer):
    factor = 1.0

    def call(self, x):
        return self.factor * x


def forgetful(factor):
    layer = Forgetful()
    layer.factor = factor
    return layer


def torso(*layers):
    return keras.Sequential([keras.Input((1,)), *layers])


@pytest.mark.parametrize(
    ("make_layer", "warning"),
    [
        (lambda: Lambda(lambda x: x / 255), "kerasrl.load, evaluate and record will refuse it"),
        (Unregistered, "kerasrl.load, evaluate and record will refuse it"),
        (lambda: forgetful(9.0), "gives other outputs"),
    ],
    ids=["lambda", "unregistered", "forgetful"],
)
def test_a_torso_that_would_not_load_draws_a_warning_and_still_exports(make_layer, warning, caplog):
    def has_warned(progress):
        assert warning in caplog.text and "Rescaling" in caplog.text

    policy = dqn.learn(Treadmill(), network=torso(make_layer()), callbacks=[has_warned], **SHORT)
    export = tf.saved_model.load("run/saved_model")
    exported = export.serve(tf.ones((1, 1)))["q_values"]
    np.testing.assert_allclose(exported, policy.predict([[1.0]])["q_values"], atol=1e-4)


@pytest.fixture(scope="module")
def begun(tmp_path_factory, without_xla):
    folder = tmp_path_factory.mktemp("begun") / "run"
    dqn.learn(**own_parts() | SHORT | {"save_dir": folder})
    return folder


def own_parts(activation="tanh", factor=1.0, optimizer=None, dtype=np.float32, actions=3):
    return {
        "env": Noise(spaces.Box(0, 1, (1,), dtype), spaces.Discrete(actions)),
        "network": torso(Dense(4, activation), forgetful(factor)),
        "optimizer": optimizer or Adam(1e-3),
    }


@pytest.mark.slow
def test_new_objects_of_the_same_kind_resume_without_a_warning(begun, caplog):
    shutil.copytree(begun, "run")
    dqn.learn(**own_parts() | SHORT | {"num_steps": 20})
    assert saved_step("run") == 20 and not caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"activation": "relu"}, "network=, layer 0 activation was tanh and is now relu"),
        ({"factor": 2.0}, "network= computes other features"),
        ({"optimizer": Adam(0.5)}, "optimizer=, learning_rate was 0.001.* is now 0.5"),
        ({"optimizer": SGD(1e-3)}, "optimizer=, class was Adam and is now SGD"),
        ({"dtype": np.float64}, "environment, dtype was float32 and is now float64"),
        ({"actions": 4}, "environment, actions n was 3 and is now 4"),
    ],
    ids=lambda x: next(iter(x)) if isinstance(x, dict) else "",
)
def test_resuming_with_other_objects_is_refused_by_name(begun, change, message):
    shutil.copytree(begun, "run")
    with pytest.raises(InputError, match=message):
        dqn.learn(**own_parts(**change) | SHORT | {"num_steps": 20})
    assert files("run") == files(begun)


@pytest.mark.parametrize("optimizer", ["adam", Adam, keras.optimizers.LossScaleOptimizer(Adam())])
def test_what_cannot_serve_as_an_optimizer_is_refused(optimizer):
    with pytest.raises(InputError, match=r"keras\.optimizers|LossScaleOptimizer"):
        dqn.learn(Treadmill(), optimizer=optimizer, **SHORT)


def test_lr_takes_the_place_of_an_optimizer_s_schedule():
    def learned(rate):
        settings = TINY_DQN | {"num_steps": 60, "lr": 0.01}
        return dqn.learn(Treadmill(), optimizer=Adam(rate), **settings).predict([[1.0]])

    np.testing.assert_equal(learned(keras.optimizers.schedules.CosineDecay(1.0, 9)), learned(0.01))


def test_a_torso_with_float64_weights_is_refused():
    with pytest.raises(InputError, match="float64 weights"):
        kerasrl.ppo.learn(Treadmill(), network=torso(Dense(4, dtype="float64")), num_steps=1)
