"""A3C's steady steps a second on Pong, with one worker and with two, in turn."""

import argparse
import statistics

from kerasrl import a3c

# By then every worker has started and compiled its graphs.
WARM_UP_STEPS, WARM_UP_SECONDS = 200, 5


def speed(workers, seconds):
    marks = []

    def is_done(progress):
        if progress.step >= WARM_UP_STEPS:
            marks.append((progress.seconds, progress.step))
        return bool(marks) and marks[-1][0] - marks[0][0] >= WARM_UP_SECONDS + seconds

    a3c.learn("Pong", num_envs=workers, eval_freq=0, quiet=True, stopping_criterion=is_done)
    first = next(mark for mark in marks if mark[0] - marks[0][0] >= WARM_UP_SECONDS)
    return (marks[-1][1] - first[1]) / (marks[-1][0] - first[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=15)
    args = parser.parse_args()
    ratios = []
    for _ in range(args.rounds):
        one, two = (speed(workers, args.seconds) for workers in (1, 2))
        ratios.append(two / one)
        print(f"one worker {one:.0f} steps/s, two {two:.0f}: {two / one:.2f}x", flush=True)
    print(f"median {statistics.median(ratios):.2f}x")
