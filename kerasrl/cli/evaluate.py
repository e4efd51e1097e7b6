"""Play whole games with a trained policy, and report their scores."""

import argparse
import contextlib
import dataclasses
import json
import sys

from kerasrl.cli.flags import add_settings
from kerasrl.cli.playing import PlayConfig, add_model_arguments, open_player, playing
from kerasrl.envs.human import human_normalized
from kerasrl.policy.play import Evaluation, envs_for, play
from kerasrl.seeding import generator


@dataclasses.dataclass(kw_only=True)
class EvaluateConfig(PlayConfig):
    episodes: int = playing(10, "Games to play.", minimum=1, maximum=1_000_000)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--json", action="store_true", help="Print the result as one JSON object.")
    add_settings(parser, EvaluateConfig)


def run(args: argparse.Namespace) -> None:
    player = open_player(args, EvaluateConfig)
    config, task, policy = player.config, player.task, player.load_policy()
    print(player.describe(), file=sys.stderr if args.json else sys.stdout, flush=True)
    rng = generator(config.seed, "evaluate")
    envs = task.make(envs_for(config.episodes), rng, threads=config.threads)
    with contextlib.closing(envs):
        games = play(policy, envs, config.episodes, rng, **player.choices()) or []
    result = Evaluation(0, [game.score for game in games])
    normalized = human_normalized(task.rom, result.mean)
    if args.json:
        figures = {name: getattr(result, name) for name in ("scores", "mean", "median", "stdev")}
        about = {"model": str(player.file), "seed": config.seed, **player.choices()}
        more = {"lengths": [game.length for game in games], "human_normalized": normalized}
        print(json.dumps(figures | more | about | {"protocol": task.protocol()}))
        return
    print("Scores:", " ".join(f"{score:g}" for score in result.scores))
    print(f"Mean {result.mean:.2f}, median {result.median:.2f}, stdev {result.stdev:.2f}")
    if normalized is not None:
        print(f"Human-normalised: {normalized:.1%}")
