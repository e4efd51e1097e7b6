import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from kerasrl import (
    CategoricalHead,
    ImplicitQuantileHead,
    InputError,
    QuantileHead,
    ScalarHead,
    load,
)
from kerasrl.networks.inputs import scaled_inputs
from tests.support.envs import Noise
from tests.support.parts import actor_critic, q_learner
from tests.support.runs import resolved


def learner(env="CartPole-v1", **settings):
    return q_learner(env, **{"replay_buffer_size": 100} | settings)


def kernels(weights):
    return [tuple(weight.shape) for weight in weights if len(weight.shape) > 1]


def test_the_recipes_have_their_networks():
    convolutions = [(8, 8, 4, 32), (4, 4, 32, 64)]
    nature = [*convolutions, (3, 3, 64, 64), (3136, 512)]
    assert kernels(learner("Pong", config="atari").network.weights) == [*nature, (512, 6 * 51)]
    assert kernels(learner("Pong", config="ram").network.weights) == [
        (128, 256),
        (256, 128),
        (128, 64),
        (64, 6),
    ]
    expected = {
        "ppo": [*convolutions, (3, 3, 64, 32), (1568, 512)],
        "a2c": nature,
        "a3c": [(8, 8, 4, 16), (4, 4, 16, 32), (2592, 256)],
    }
    for agent, torso in expected.items():
        assert kernels(actor_critic(agent, "Pong", config="atari")[0].torso.weights) == torso


def test_the_impala_torso_has_three_stages_of_residual_blocks():
    network = learner("Pong", config="levels").model
    stages = [[(3, 3, i, o)] + [(3, 3, o, o)] * 4 for i, o in [(4, 16), (16, 32), (32, 32)]]
    assert kernels(network.weights) == [*stages[0], *stages[1], *stages[2], (3872, 512), (512, 6)]
    # With the blocks' weights at 0, only their skip connections can carry the input on.
    for index, kernel in enumerate(network.weights[:30:2]):
        kernel.assign(kernel * (index % 5 == 0))
    assert network.features(np.full((2, 4, 84, 84), 255, np.uint8)).any()


def test_pixels_are_scaled_once_and_frames_become_channels():
    frames = np.random.default_rng(0).integers(256, size=(3, 4, 84, 84), dtype=np.uint8)
    scaled = learner("Pong").model.inputs(frames)
    np.testing.assert_allclose(scaled, frames.transpose(0, 2, 3, 1) / 255, atol=1e-6)


@pytest.mark.parametrize(("scaling", "deviation"), [("centered", 73.9 / 32), ("standard", 1)])
def test_calibrated_inputs(scaling, deviation):
    env = Noise(spaces.Box(0, 255, (5,), np.uint8))
    scaled = learner(env, input_scaling=scaling).model.inputs(
        np.arange(256, dtype=np.uint8)[:, None].repeat(5, 1)
    )
    assert (np.mean(scaled), np.std(scaled)) == pytest.approx((0, deviation), abs=0.1)


def test_motion_is_half_the_latest_frame_and_the_changes():
    """Against bytes that were always 8."""
    config, task = resolved(env="Pong", obs_type="ram", frame_stack=3, input_scaling="motion")
    inputs = scaled_inputs(task, config, 0, np.full((2, 3, 128), 8, np.uint8))
    scaled = inputs(np.array([[40, 8, 72]], np.uint8)[..., None].repeat(128, 2))
    np.testing.assert_allclose(scaled[0], np.repeat([1, -1, 2], 128), atol=1e-5)


def test_the_quick_preset_also_suits_single_frames_and_the_user_s_torso():
    assert learner("CartPole-v1", config="quick").model.inputs.output.shape == (None, 4)
    config, _ = resolved("dqn", "Pong", "quick", network=keras.Sequential([keras.layers.Flatten()]))
    assert (config.hidden, config.layer_norm) == ((), False)


def test_images_that_are_too_small_for_the_torso_are_refused():
    assert resolved("dqn", "Pong", "quick", screen_size=18)[0].torso == "compact"
    with pytest.raises(InputError, match="side of 17 are too small for --torso compact"):
        resolved("dqn", "Pong", "quick", screen_size=17)


def test_expanded_bytes_by_hand_and_after_saving():
    """Against bytes that were always 0, for which the sine is 0 and the cosine 1."""
    examples = np.zeros((3, 2, 128), np.uint8)
    agent = q_learner("Pong", examples, config="ram_quick", hidden=[4])
    observation = np.zeros((1, 2, 128), np.uint8)
    observation[0, :, 5] = 24, 16
    features = np.reshape(agent.model.inputs(observation), (4, 128))
    np.testing.assert_allclose(features[:, 5], [16 / 4, 1, -1, np.tanh(-1)], atol=1e-6)
    assert not np.delete(features, 5, axis=1).any()
    agent.policy.save("ram.keras")
    found, expected = (
        policy.model({"observation": observation})["q_values"]
        for policy in (load("ram.keras"), agent.policy)
    )
    np.testing.assert_array_equal(found, expected)


def test_bytes_scaling_shows_a_signed_speed_and_a_lowest_bit_at_full_size():
    """Byte 5 has been 2 or -2, so its sine varies by sin(pi / 16) ** 2 and its lowest bit never."""
    examples = np.zeros((2, 128), np.uint8)
    examples[:, 5] = 2, 254
    agent = q_learner("Pong", examples, obs_type="ram", input_scaling="bytes", hidden=[4])
    observation = np.zeros((1, 128), np.uint8)
    observation[0, 5] = 255
    value, sine, _, bit = np.reshape(agent.model.inputs(observation), (4, 128))[:, 5]
    np.testing.assert_allclose([value, sine, bit], [1.0074, -0.3508, -10], atol=1e-3)


@pytest.mark.parametrize(
    ("shape", "stack", "scaled"),
    [
        ((30, 24), 1, (30, 24, 1)),
        ((30, 24, 3), 2, (30, 24, 6)),
        ((3, 30, 24), 1, (30, 24, 3)),
        ((3, 3), 1, (9,)),
    ],
)
def test_image_layouts(shape, stack, scaled):
    env = Noise(spaces.Box(0, 255, shape, np.uint8))
    config = {"torso": "small"}
    assert learner(env, config=config, frame_stack=stack).model.inputs.output.shape[1:] == scaled


@pytest.mark.parametrize(("head", "size"), [("scalar", 1), ("categorical", 7), ("quantile", 7)])
@pytest.mark.parametrize("dueling", [False, True])
def test_the_training_path_gives_what_the_plain_keras_model_gives(head, size, dueling):
    env = Noise(spaces.Box(0, 255, (2, 24, 24), np.uint8))
    agent = learner(env, torso="small", head=head, nb_atoms=size, dueling=dueling, layer_norm=True)
    observations = np.random.default_rng(0).integers(256, size=(5, 2, 24, 24), dtype=np.uint8)
    outputs = agent.network(observations)
    assert outputs.shape == (5, 3, size)
    plain = agent.policy.model({"observation": observations})
    np.testing.assert_allclose(agent.network.head.q_values(outputs), plain["q_values"], atol=1e-4)


def test_dueling_advantages_average_to_the_state_s_value():
    agent = learner(head="quantile", nb_atoms=5, dueling=True, hidden=[])
    (value_layer,) = (x for x in agent.model.body.layers if getattr(x, "units", 0) == 5)
    observations = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
    outputs = agent.network(observations)
    np.testing.assert_allclose(np.mean(outputs, axis=1), value_layer(observations), atol=1e-5)


def test_layers_of_one_shape_start_differently_and_seeds_decide_the_weights():
    first, again, other = (
        learner(hidden=[8, 8, 8], seed=seed).network.weights for seed in (0, 0, 1)
    )
    assert (first[2].numpy() != first[4].numpy()).all()
    assert (first[2].numpy() == again[2].numpy()).all() and (
        first[2].numpy() != other[2].numpy()
    ).all()


def test_actor_critic_initialisation():
    ppo = actor_critic("ppo", hidden=[8])[0]
    gains = {w.shape[1]: np.linalg.norm(w.numpy(), ord=2) for w in ppo.weights[::2]}
    assert gains == pytest.approx({8: 2**0.5, 2: 0.01, 1: 1}, rel=1e-4)
    kernel, bias = actor_critic("a3c", hidden=[500], num_envs=1)[0].weights[:2]
    assert [np.abs(kernel).max(), np.abs(bias).max()] == pytest.approx([0.5, 0.5], abs=0.01)


def test_noise_differs_by_seed_inside_a_graph_and_the_policy_has_none():
    agent, observations = learner(noisy=True, hidden=[8]), np.ones((3, 4), np.float32)
    noisy = tf.function(lambda seed: agent.network(observations, seed=seed), jit_compile=True)
    first, again, other = (noisy(tf.constant([0, seed])).numpy() for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).all()
    np.testing.assert_equal(agent.policy.predict(observations), agent.policy.predict(observations))


def test_noise_is_factorised_and_starts_at_half_over_root_fan_in():
    agent = learner(noisy=True, hidden=[400])
    kernel, bias = agent.network._noise.draw(agent.network.weights, tf.constant([0, 1]))[:2]
    assert np.linalg.matrix_rank(kernel - agent.network.weights[0], tol=1e-3) == 1
    # f(x) = sign(x) sqrt|x| of a standard normal has variance sqrt(2 / pi).
    assert np.std(bias - agent.network.weights[1]) == pytest.approx(
        0.25 * (2 / np.pi) ** 0.25, rel=0.1
    )


def test_heads_work_their_losses_by_hand():
    one, half = tf.ones(1), tf.fill([1], 0.5)
    loss, priority = ScalarHead().loss(tf.constant([[5.0]]), tf.constant([[4.0]]), one, half)
    assert (loss.numpy()[0], priority.numpy()[0]) == (1.5, 2)
    loss, _ = QuantileHead(2, 1.0).loss(
        tf.constant([[0.0, 1]]), tf.constant([[-1.0, 4]]), one, half
    )
    assert loss.numpy()[0] == 0.90625
    head, certain = CategoricalHead(3, 0, 2), tf.constant([[-99.0, -99, 0]])
    assert head.loss(tf.zeros((1, 3)), certain, one, half)[0].numpy()[0] == pytest.approx(np.log(3))
    assert head.q_values(tf.math.log([[[1.0, 1, 2]]])).numpy()[0, 0] == pytest.approx(1.25)


def test_the_implicit_head_weights_each_error_by_its_drawn_fraction():
    """The targets are 0.5 and 3, and the quantiles 0 and 1 have the fractions 0.1 and 0.8."""
    q_tm1, target_q_t = tf.constant([[0, 1, 0.1, 0.8]]), tf.constant([[-1, 4, 0.5, 0.5]])
    loss, _ = ImplicitQuantileHead(2, 0).loss(q_tm1, target_q_t, tf.ones(1), tf.fill([1], 0.5))
    assert loss.numpy()[0] == pytest.approx((0.05 + 0.3) / 2 + (0.2 * 0.5 + 0.8 * 2) / 2)


@pytest.mark.parametrize("dueling", [False, True])
def test_implicit_fractions_are_drawn_in_an_update_and_evenly_spaced_otherwise(dueling):
    network = learner(head="implicit_quantile", nb_atoms=4, dueling=dueling).network
    observations = tf.ones((500, 4))
    np.testing.assert_allclose(network(observations)[7, :, 4:], [[1 / 8, 3 / 8, 5 / 8, 7 / 8]] * 2)
    drawn = network(observations, seed=tf.constant([0, 1]))[:, 0, 4:]
    assert np.quantile(drawn, [0, 0.3, 1]) == pytest.approx([0, 0.3, 1], abs=0.03)


def test_mixing_averages_quantiles_but_mixes_categorical_distributions():
    policy, outputs = tf.constant([[0.25, 0.75]]), tf.constant([[[0.0, -99], [-99, 0]]])
    assert QuantileHead(2).mix(outputs, policy).numpy().tolist() == [[-74.25, -24.75]]
    np.testing.assert_allclose(tf.exp(CategoricalHead(2, 0, 1).mix(outputs, policy)), policy)


@pytest.mark.parametrize(("kappa", "expected"), [(0, 1.5), (1, 1.25), (2, 1)])
def test_the_quantile_head_uses_the_kappa_that_is_set(kappa, expected):
    head, zero = learner(head="quantile", kappa=kappa).network.head, tf.zeros((1, 1))
    assert head.loss(zero, zero, tf.constant([3.0]), tf.ones(1))[0].numpy()[0] == expected


def test_a_torso_of_the_wrong_shape_is_refused():
    torso = keras.Sequential([keras.Input((5,)), keras.layers.Dense(3)])
    with pytest.raises(InputError, match=r"shape \(5,\), but observations have shape \(4,\)"):
        learner(network=torso)


def test_a_square_noisy_layer_has_one_noise_for_its_inputs_and_another_for_its_outputs():
    agent = learner(noisy=True, hidden=[6, 6])
    noise = (
        agent.network._noise.draw(agent.network.weights, tf.constant([0, 1]))[2]
        - agent.network.weights[2]
    ).numpy()
    assert (np.abs(noise - noise.T) > 1e-5).sum() == 6 * 5


@pytest.mark.parametrize(("scaling", "deviation"), [("centered", 0.433), ("standard", 0.974)])
def test_discrete_observations_are_scaled_too(scaling, deviation):
    """Each of four states has the variance 3/16, to which standard adds a floor of 0.01."""
    env = Noise(spaces.Discrete(4, start=2))
    inputs = q_learner(env, np.arange(2, 6), input_scaling=scaling).model.inputs
    scaled = inputs(np.arange(2, 6))
    assert (np.mean(scaled), np.std(scaled)) == pytest.approx((0, deviation), abs=0.01)


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_the_graphs_do_not_grow_with_the_branches_of_an_action(agent):
    def ops(branches):
        env = Noise(spaces.Discrete(2), spaces.MultiDiscrete([3, *[2] * branches]))
        if agent == "ppo":
            network, _ = actor_critic(agent, env, hidden=[2])
            values, actions = tf.zeros((1, 3 + 2 * branches)), tf.zeros((1, 1 + branches), tf.int32)
            policy, shape = network.policy_model(), network.distribution
            graph = tf.function(lambda: shape.log_prob(values, actions) + shape.entropy(values))
        else:
            learner, values = q_learner(env, nb_atoms=1), tf.zeros((1, 3 + 2 * branches, 1))
            policy, adapter = learner.policy.model, learner.network.adapter
            graph = tf.function(lambda: adapter.adapt_outputs(values, None))
        return len(policy.operations), len(graph.get_concrete_function().graph.get_operations())

    assert ops(2) == ops(100)
