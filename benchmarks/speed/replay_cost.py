"""What compression costs, and what priorities with 3-step returns do. Use an idle machine."""

import argparse
import json
import statistics
import sys

from compare import measure

# The settings without and with each.
FEATURES = {
    "compression": ({"compress_replay": False}, {"compress_replay": True}),
    "priorities": ({}, {"prioritized": True, "multi_step": 3}),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("feature", choices=FEATURES)
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=["dqn", "qrdqn", "enduro", "ram"],
        default=["dqn", "enduro"],
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10)
    args = parser.parse_args()
    for workload in args.workloads:
        costs = []
        for _ in range(args.rounds):
            without, with_it = (
                measure(sys.executable, "ours.py", workload, args.seconds, json.dumps(settings))
                for settings in FEATURES[args.feature]
            )
            costs.append(1 - with_it["speed"] / without["speed"])
        spread = f"{min(costs):.1%} to {max(costs):.1%}"
        print(f"{workload}: {statistics.median(costs):.1%} fewer steps a second ({spread})")
