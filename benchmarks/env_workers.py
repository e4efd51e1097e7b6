"""How far workers speed up slow environments. Use an idle machine."""

import argparse
import statistics
import time

import gymnasium as gym

import kerasrl

ROUNDS, SLEEPERS, SLEEP = 3, 32, 0.05


class Burning(gym.Wrapper):
    def step(self, action):
        end = time.thread_time() + 0.01
        while time.thread_time() < end:
            pass
        return super().step(action)


class Sleeping(gym.Wrapper):
    def step(self, action):
        time.sleep(SLEEP)
        return super().step(action)


def speed(agent, wrapper, steps, **settings):
    """Returns the steps a second after the first third of the run."""
    marks = []
    agent.learn(
        lambda: wrapper(gym.make("CartPole-v1")),
        num_steps=steps,
        eval_freq=0,
        quiet=True,
        callbacks=[lambda progress: marks.append((progress.step, time.perf_counter()))],
        **settings,
    )
    first, last = next(mark for mark in marks if mark[0] >= steps / 3), marks[-1]
    return (last[0] - first[0]) / (last[1] - first[1])


def two_workers_over_one(ray):
    one, two = (speed(kerasrl.dqn, Burning, 1200, env_workers=x, ray=ray) for x in (1, 2))
    return two / one


def share_of_ideal(agent, ray):
    settings = {"num_envs": SLEEPERS, "env_workers": SLEEPERS, "ray": ray}
    return speed(agent, Sleeping, 12_288, **settings) * SLEEP / SLEEPERS


def report(what, measure, *arguments):
    low, *_, high = values = sorted(measure(*arguments) for _ in range(ROUNDS))
    print(f"{what}: {statistics.median(values):.2f} ({low:.2f} to {high:.2f})", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ray", metavar="HOST:PORT", help="Put the workers on this cluster.")
    ray = parser.parse_args().ray
    report("10 ms of work a step, two workers over one", two_workers_over_one, ray)
    for name in ("dqn", "ppo"):
        what = f"{SLEEPERS} environments that sleep, {name}, share of the ideal rate"
        report(what, share_of_ideal, getattr(kerasrl, name), ray)
