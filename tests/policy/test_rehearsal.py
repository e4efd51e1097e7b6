"""What would go wrong after training, or on resuming, is found before the first step."""

import os
import shutil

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
from tests.support.runs import TINY_DQN, files, resolved, saved_step

pytestmark = pytest.mark.usefixtures("without_xla")

SHORT = TINY_DQN | {"save_dir": "run", "num_steps": 12, "learning_starts": 1000}


def never(progress):
    pytest.fail("it trained")


def test_with_too_few_licences_for_evaluation_it_is_played_between_episodes():
    env, evaluations = licensed(1), []
    record = [lambda progress: evaluations.append(progress.evaluation)]
    dqn.learn(env, callbacks=record, **SHORT | {"eval_freq": 6})
    assert [evaluations[7].step, evaluations[-1].step, env.in_use] == [7, 12, 0]


def test_an_eval_env_that_cannot_start_is_refused():
    class Broken(Treadmill):
        def reset(self, **arguments):
            raise OSError("no licence left")

    with pytest.raises(InputError, match=r"Evaluation needs 10 more.*no licence left"):
        dqn.learn(Treadmill, eval_env=Broken, callbacks=[never], **SHORT | {"eval_freq": 6})
    assert not os.listdir()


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
    "make_layer", [lambda: Lambda(lambda x: tf.sin(x) / 2), Unregistered], ids=["lambda", "class"]
)
def test_a_torso_with_code_of_its_own_loads_given_the_same_network(make_layer):
    def network():
        return torso(make_layer(), Dense(3))

    expected = dqn.learn(Treadmill(), network=network, **SHORT).predict([[1.0]])["q_values"]
    with pytest.raises(InputError, match="give it again: network="):
        kerasrl.load("run")
    tuned = dqn.learn(Treadmill(), network=network, init_from="run", **SHORT | {"save_dir": None})
    export = tf.saved_model.load("run/saved_model")
    exported = export.serve(tf.ones((1, 1)))
    for found in (exported, kerasrl.load("run", network=network()).predict([[1.0]])):
        np.testing.assert_allclose(found["q_values"], expected, atol=1e-5)
    np.testing.assert_allclose(tuned.predict([[1.0]])["q_values"], expected, atol=1e-5)


def test_a_torso_that_would_load_as_another_is_refused_before_training():
    with pytest.raises(InputError, match=r"gives other outputs.*get_config"):
        dqn.learn(Treadmill(), network=torso(forgetful(9.0)), callbacks=[never], **SHORT)
    assert not os.listdir()


def test_a_torso_in_float16_is_refused():
    with pytest.raises(InputError, match="mixed_bfloat16"):
        dqn.learn(Treadmill(), network=torso(Dense(4, dtype="mixed_float16")), **SHORT)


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


def test_an_optimizer_s_exclusions_from_weight_decay_hold():
    network = torso(Dense(2, kernel_initializer="ones", bias_initializer="ones"), Dense(2))
    optimizer = SGD(1e-9, weight_decay=1e8)
    optimizer.exclude_from_weight_decay(var_list=[network.layers[1].kernel], var_names=["bias"])
    excluded = network.layers[1].kernel.numpy()
    dqn.learn(Treadmill(), network=network, optimizer=optimizer, **TINY_DQN | {"num_steps": 48})
    kernel, bias, second, _ = network.get_weights()
    np.testing.assert_allclose([kernel[0], bias], [[0.81, 0.81], [1, 1]], rtol=1e-4)
    np.testing.assert_allclose(second, excluded, rtol=1e-4)


def test_an_optimizer_s_moving_average_is_the_policy():
    assert resolved(optimizer=Adam(use_ema=True, ema_momentum=0.998))[0].average_updates == 500
