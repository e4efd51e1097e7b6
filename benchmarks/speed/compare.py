"""kerasrl, Stable-Baselines3 and SBX in turn on the same work. Use an idle machine."""

import argparse
import functools
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from workloads import FROM_PIXELS, IN_SBX, WORKLOADS

from kerasrl.core.machine import available_cores
from kerasrl.core.startup import bfloat16_is_faster

HERE = Path(__file__).parent


def peer_python(folder):
    """The peer's environment is made on first use."""
    python, requirements = folder / "bin" / "python", HERE / "peer-requirements.txt"
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = [python, "-m", "pip", "install", "-r", requirements]
        subprocess.run(install, check=True, stdout=sys.stderr)
        (folder / "installed").touch()
    return python


def result_of(python, script, *arguments):
    command = [python, HERE / script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{script} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def measure(python, script, *arguments):
    start = time.time()
    result = result_of(python, script, *arguments)
    print(script, *arguments, f"{result['speed']:.0f} steps/s", file=sys.stderr, flush=True)
    return result | {"start": result["first_step_at"] - start}


def compare(workload, python, rounds, seconds):
    """The cells of one row."""

    def peer(name, threads, seconds=seconds):
        return measure(python, "peer.py", name, workload, seconds, threads)

    threads = {
        name: max({1, available_cores()}, key=lambda count: peer(name, count, seconds / 2)["speed"])
        for name in (("sb3", "sbx") if workload in IN_SBX else ("sb3",))
    }
    results, mixed = {name: [] for name in ("ours", *threads)}, []
    ours = functools.partial(measure, sys.executable, "ours.py", workload, seconds)
    for _ in range(rounds):
        results["ours"].append(ours())
        if workload in FROM_PIXELS and bfloat16_is_faster():
            mixed.append(ours('{"mixed_precision": true}'))
        for name, count in threads.items():
            results[name].append(peer(name, count))
    if len({runs[0]["parameters"] for runs in results.values()}) > 1:
        sys.exit(f"The networks of {workload} differ: {results}")

    def medians(key, form, unit=1):
        values = (statistics.median(run[key] for run in runs) / unit for runs in results.values())
        return " / ".join(format(value, form) for value in values)

    def ratio(runs, peer):
        if not runs or peer not in threads:
            return ""
        pairs = zip(runs, results[peer], strict=True)
        ratios = [run["speed"] / theirs["speed"] for run, theirs in pairs]
        return f"**{statistics.median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"

    limits = result_of(sys.executable, "limits.py", workload)
    return [
        workload,
        medians("speed", ",.0f"),
        ratio(results["ours"], "sb3"),
        ratio(results["ours"], "sbx"),
        ratio(mixed, "sb3"),
        " / ".join(map(str, threads.values())),
        medians("memory", ".2f", 1e9),
        medians("start", ".0f"),
        " / ".join(f"{limit:,.0f}" for limit in limits.values()),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10, help="of steady work in each run")
    parser.add_argument("--peer-env", type=Path, default=HERE.parents[1] / ".tools" / "peer")
    args = parser.parse_args()
    peer = peer_python(args.peer_env)
    header = ["work", "steps/s: ours / SB3 / SBX", "over SB3", "over SBX"]
    header += ["in bfloat16, over SB3", "peers' threads"]
    header += ["peak GB", "seconds to the first step", "limits: environment / arithmetic"]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for name in args.workloads:
        print(f"| {' | '.join(compare(name, peer, args.rounds, args.seconds))} |", flush=True)
