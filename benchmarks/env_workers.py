"""Steps a second with one worker and with two, if each step burns 10 ms. Use an idle machine."""

import statistics
import time

import gymnasium as gym

import kerasrl

ROUNDS, STEPS, WARM_UP_STEPS = 3, 1200, 400


class Slow(gym.Wrapper):
    def step(self, action):
        end = time.thread_time() + 0.01
        while time.thread_time() < end:
            pass
        return super().step(action)


def speed(workers):
    marks = []
    kerasrl.dqn.learn(
        lambda: Slow(gym.make("CartPole-v1")),
        env_workers=workers,
        num_steps=STEPS,
        eval_freq=0,
        quiet=True,
        callbacks=[lambda progress: marks.append((progress.step, time.perf_counter()))],
    )
    first, last = next(mark for mark in marks if mark[0] >= WARM_UP_STEPS), marks[-1]
    return (last[0] - first[0]) / (last[1] - first[1])


if __name__ == "__main__":
    ratios = []
    for _ in range(ROUNDS):
        one, two = speed(1), speed(2)
        ratios.append(two / one)
        print(f"one worker: {one:.0f} steps/s; two: {two:.0f}; ratio {two / one:.2f}", flush=True)
    print(f"median ratio: {statistics.median(ratios):.2f}")
