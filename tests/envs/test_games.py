"""PettingZoo's games: who is paid what, who the opponents are, and that self-play learns."""

import contextlib
import io
import json
import runpy

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.classic.connect_four import connect_four
from pettingzoo.classic.tictactoe import tictactoe

import kerasrl
from kerasrl import InputError, a3c, dqn, ppo
from kerasrl.envs.lookup import open_env
from tests.support.games import Nim, Relay, Signal
from tests.support.runs import ROOT, Crash, assert_same_run, command, crash_at

SHORT = {"num_steps": 256, "num_envs": 2, "hidden": [8], "eval_episodes": 4, "quiet": True}
SHORT |= {"pool_freq": 32, "pool_size": 2, "eval_freq": 128, "save_freq": 96}
SMALL = {"dqn": SHORT | {"batch_size": 8}, "ppo": SHORT | {"rollout_steps": 8, "epochs": 1}}


class TakesOne:
    teams = ()

    def random_moves(self, made):
        return 0

    def draw(self, rng):
        return 0

    def act(self, opponent, frames, rows, rng):
        return np.zeros(len(rows), int)


def tables(game, count):
    factory, rng = open_env({}, game), np.random.default_rng(0)
    return contextlib.closing(factory.make(count, rng, opponents=TakesOne()))


def perfect(seen):
    assert seen["action_mask"].dtype == np.int8
    return seen["observation"] % 3 or 1


def test_a_reward_on_the_other_s_turn_goes_to_the_move_before_it():
    with tables(Nim, 2) as envs:
        assert envs.observations["observation"].tolist() == [4, 3]  # the first seat, and the second
        step = envs.step(np.array([1, 1]))  # each takes two, and the opponent then one
        assert (step.rewards.tolist(), step.terminals.tolist()) == ([0, -1], [False, True])
        assert step.observations["observation"].tolist() == [1, 4]  # now in the first seat
        assert [(x.score, x.length, x.outcome) for x in step.episodes] == [(-1, 1, -1)]
        step = envs.step(np.array([0, 0]))
        assert (step.rewards.tolist(), step.terminals.tolist()) == ([1, 0], [True, False])
        assert step.observations["observation"].tolist() == [3, 2]
        assert [(x.score, x.length, x.outcome) for x in step.episodes] == [(1, 2, 1)]


def test_the_seat_s_own_opening_is_as_random_as_the_others_but_no_later_move():
    class OpensAtRandom(TakesOne):
        def random_moves(self, made):
            return made in (0, 4)

    factory, rng = open_env({"env_kwargs": {"stones": 20}}, Nim), np.random.default_rng(0)
    with contextlib.closing(factory.make(20, rng, opponents=OpensAtRandom())) as envs:
        first_seats = envs.observations["observation"][::2].copy()
        steps = [envs.step(np.zeros(20, int)) for _ in range(2)]
    assert set(first_seats) == {17, 18}  # its own random move, and the opponent's
    assert (first_seats - steps[1].observations["observation"][::2] == 4).all()


def test_a_player_who_leaves_early_ends_its_own_return_on_its_own_observation():
    with tables(Relay, 1) as envs:
        steps = [envs.step(np.array([0])) for _ in range(6)]
    assert [x.rewards[0] for x in steps] == [1, 11, 12, 21, 22, 23]
    assert [x.terminals[0] for x in steps] == [1, 0, 1, 0, 0, 0]
    assert [x.truncated[0] for x in steps] == [0, 0, 0, 0, 0, 1]
    seen = [x.last_observations[0].tolist() for x in steps]
    assert seen == [[0, 1], [1, 1], [1, 2], [2, 1], [2, 2], [2, 3]]
    assert [(y.score, y.outcome) for x in steps for y in x.episodes] == [(1, -1), (23, -1), (66, 1)]


def test_a_time_limit_cuts_a_game_off_at_the_seat_s_own_turn():
    factory = open_env({"max_episode_steps": 3, "env_kwargs": {"stones": 9}}, Nim)
    with contextlib.closing(
        factory.make(1, np.random.default_rng(0), opponents=TakesOne())
    ) as envs:
        steps = [envs.step(np.array([0])) for _ in range(2)]
    assert [x.truncated[0] for x in steps] == [False, True]
    assert steps[1].last_observations["observation"].tolist() == [5]


@pytest.mark.slow
@pytest.mark.parametrize("agent", [dqn, ppo])
def test_self_play_finds_the_winning_move_in_both_seats(agent):
    settings = {"num_steps": 6000, "env_kwargs": {"stones": 7}, "eval_freq": 0, "quiet": True}
    policy = agent.learn(Nim, **settings)
    moves = [policy.act({"observation": x, "action_mask": [1, x > 1]}) for x in (7, 5, 4, 2, 1)]
    assert moves == [1, 2, 1, 2, 1]
    result = kerasrl.evaluate(policy, opponent=perfect, episodes=6)
    assert (result.wins, result.draws, result.losses, result.mean) == (3, 0, 3, 0)
    assert kerasrl.evaluate(policy, opponent=policy, episodes=6).scores == [1, -1] * 3


@pytest.mark.slow
def test_teammates_are_found_by_their_rewards_and_played_by_the_policy():
    policy = dqn.learn(Signal, num_steps=3000, eval_freq=0, quiet=True)
    assert policy.info["teams"] == [0, 1, 0, 1]
    policy.save("policy.keras")
    assert kerasrl.evaluate("policy.keras", Signal, opponent=lambda seen: 0).wins == 10


@pytest.mark.usefixtures("without_xla")
@pytest.mark.parametrize(("agent", "game"), [("dqn", tictactoe.env), ("ppo", Relay)])
def test_a_game_resumes_exactly_with_its_pool(agent, game):
    learn = getattr(kerasrl, agent).learn
    learn(game, save_dir="whole", **SMALL[agent])
    with pytest.raises(Crash):
        learn(game, save_dir="resumed", callbacks=[crash_at(160)], **SMALL[agent])
    learn(game, save_dir="resumed", **SMALL[agent])
    assert_same_run("resumed", "whole")
    scores = np.genfromtxt("whole/scores.txt", names=True)
    for prefix in ("", "pool_"):
        assert sum(scores[prefix + x] for x in ("wins", "draws", "losses")).tolist() == [4, 4]


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
def test_the_commands_train_evaluate_and_film_a_game_and_its_export_plays(capsys, monkeypatch):
    env = ("--env", "pettingzoo.classic.tictactoe.tictactoe:env")
    train = "train dqn --num-steps 64 --num-envs 2 --eval-freq 0 --save-dir run --env-workers 1"
    assert command(capsys, *train.split(), *env).status == 0
    result = command(capsys, "evaluate", "run", *env, "--opponent", "run", "--json")
    assert sum(json.loads(result.out)[x] for x in ("wins", "draws", "losses")) == 10
    assert command(capsys, "record", "run", "game.gif", *env).status == 0
    monkeypatch.setattr("sys.argv", ["", "run/saved_model"])
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join("x123456789")))
    runpy.run_path(ROOT / "examples/play_tictactoe.py", run_name="__main__")
    assert capsys.readouterr().out.endswith(("You win.\n", "A draw.\n", "You lose.\n"))


@pytest.mark.usefixtures("without_xla")
def test_an_instance_is_played_itself_and_an_opponent_must_keep_the_rules():
    policy = dqn.learn(game := Nim(), **SMALL["dqn"] | {"num_envs": None, "save_freq": None})
    assert hasattr(game, "stones") and policy.history.history["eval_wins"][-1] <= 4
    for opponent, message in [(lambda seen: 3, "chose 3, which the game"), (5, "must be")]:
        with pytest.raises(InputError, match=message):
            kerasrl.evaluate(policy, opponent=opponent)


@pytest.mark.usefixtures("without_xla")
@pytest.mark.parametrize("agent", [dqn, ppo])
def test_a_board_gets_filters_as_long_as_a_line_of_four(agent):
    policy = agent.learn(connect_four.env, num_steps=16, num_envs=1, eval_freq=0, quiet=True)
    assert (4, 4, 2, 128) in [tuple(x.shape) for x in policy.model.weights]


def test_other_games_and_agents_are_refused_with_the_reason():
    class Uneven(Relay):
        def action_space(self, agent):
            return spaces.Discrete(2 + agent)

    with pytest.raises(InputError, match=r"0 has the action_space Discrete\(2\) and 1 has"):
        dqn.learn(Uneven)
    for agent, settings in [(a3c, {}), (ppo, {"use_lstm": True}), (dqn, {"frame_stack": 2})]:
        with pytest.raises(InputError, match="nim is a game"):
            agent.learn(Nim, **settings)
    with pytest.raises(InputError, match="needs a PettingZoo game"):
        dqn.learn("CartPole-v1", pool_size=3)
