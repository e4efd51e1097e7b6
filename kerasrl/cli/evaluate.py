"""Play whole games with a trained policy, and report their scores."""

import argparse
import dataclasses
import json
from typing import Any

from kerasrl.cli.flags import add_settings
from kerasrl.cli.playing import PlayConfig, add_model_arguments, open_player, playing
from kerasrl.console import say
from kerasrl.envs.batched import Game
from kerasrl.envs.human import human_normalized
from kerasrl.policy.play import evaluation_of, play_each_set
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
    (say if args.json else print)(player.describe())
    rng = generator(config.seed, "evaluate")
    sets = play_each_set(policy, task, config.episodes, rng, config.threads, **player.choices())
    assert sets is not None
    if args.json:
        about = {"model": str(player.file), "seed": config.seed, **player.choices()}
        print(json.dumps(_as_json(sets, task.rom) | about | {"protocol": task.protocol()}))
        return
    result = evaluation_of(0, sets)
    for label, games in zip(("Scores:", "Held-out scores:"), sets, strict=False):
        print(label, " ".join(f"{game.score:g}" for game in games))
    print(str(result).capitalize())
    if (normalized := human_normalized(task.rom, result.mean)) is not None:
        print(f"Human-normalised: {normalized:.1%}")


def _as_json(sets: list[list[Game]], rom: str | None) -> dict[str, Any]:
    result, games = evaluation_of(0, sets), sets[0]
    figures = {name: getattr(result, name) for name in ("scores", "mean", "median", "stdev")}
    figures["lengths"] = [game.length for game in games]
    figures["human_normalized"] = human_normalized(rom, result.mean)
    if games[0].level is not None:
        figures["levels"] = [game.level for game in games]
    if result.held_out:
        figures |= {"held_out": _as_json(sets[1:], rom), "gap": result.gap}
    return figures
