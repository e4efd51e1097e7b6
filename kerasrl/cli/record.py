"""Film a trained policy playing one game."""

import argparse
import contextlib
import dataclasses
from pathlib import Path

from kerasrl.atomic import require_replaceable, why_unwritable
from kerasrl.cli.flags import add_settings
from kerasrl.cli.playing import PlayConfig, add_model_arguments, open_player, playing
from kerasrl.console import heartbeat, say
from kerasrl.errors import InputError
from kerasrl.policy.play import Tally, play
from kerasrl.seeding import generator


@dataclasses.dataclass(kw_only=True)
class RecordConfig(PlayConfig):
    overlay: str | None = playing(
        None,
        "Draw beside the game each action's Q-value or probability, or its return distribution.",
        choices=("values", "distribution"),
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("out", metavar="OUT.mp4|OUT.gif", type=Path, help="The file to write.")
    add_settings(parser, RecordConfig)


def run(args: argparse.Namespace) -> None:
    from kerasrl.runs.overlay import Film, Overlay
    from kerasrl.runs.video import SUFFIXES, Video, is_film

    args.out = args.out.expanduser()
    if args.out.suffix.lower() not in SUFFIXES:
        raise InputError(f"{args.out} must end in {' or '.join(SUFFIXES)}.")
    if args.out.is_dir() or why_unwritable(args.out.parent):
        raise InputError(f"Cannot write {args.out}. Choose another name or folder.")
    require_replaceable(args.out, is_film, "choose another name")
    player = open_player(args, RecordConfig)
    config, task = player.config, player.task
    task.require_pictures()
    policy = player.load_policy()
    overlay = (
        Overlay(config.overlay, policy.info, list(policy.model.output)) if config.overlay else None
    )
    say(player.describe())
    video = Video(args.out, task.pictures_per_second)
    film = Film(video, overlay)
    rng = generator(config.seed, "record")
    tally = Tally(episodes=1)
    how = {**player.choices(), "go_on": film.watch, "tally": tally}
    try:
        with (
            heartbeat(lambda: f"Filming: {tally.steps:,} steps"),
            contextlib.closing(task.make(1, rng, camera=film)) as envs,
        ):
            (game,) = play(policy, envs, 1, rng, **how) or []
    except BaseException:
        video.abandon()
        raise
    print(f"{args.out}: score {game.score:g} in {game.length:,} steps")
