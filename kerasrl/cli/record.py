"""Film a trained policy playing one episode."""

import argparse
import contextlib
from pathlib import Path

from kerasrl.atomic import require_replaceable, why_unwritable
from kerasrl.cli.flags import add_settings
from kerasrl.cli.playing import PlaySettings, add_model_arguments, open_player, playing
from kerasrl.console import heartbeat, say
from kerasrl.errors import InputError
from kerasrl.seeding import generator


class RecordSettings(PlaySettings):
    overlay: str | None = playing(
        None,
        "Draw beside the game each action's Q-value or probability, or its return distribution.",
        choices=("values", "distribution"),
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("out", metavar="OUT.mp4|OUT.gif", type=Path, help="The file to write.")
    add_settings(parser, RecordSettings)


def run(args: argparse.Namespace) -> None:
    from kerasrl.video.encoder import SUFFIXES, VideoEncoder, is_own_video
    from kerasrl.video.overlay import Overlay, OverlayCamera

    args.out = args.out.expanduser()
    if args.out.suffix.lower() not in SUFFIXES:
        raise InputError(f"{args.out} must end in {' or '.join(SUFFIXES)}.")
    if args.out.is_dir() or why_unwritable(args.out.parent):
        raise InputError(f"Cannot write {args.out}. Choose another name or folder.")
    require_replaceable(args.out, is_own_video, "choose another name")
    player = open_player(args, RecordSettings)
    settings, env_factory = player.settings, player.env_factory
    env_factory.require_rendering()
    policy = player.load_policy()
    from kerasrl.policy.play import EvaluationProgress, play  # it needs TensorFlow to have started

    overlay = (
        Overlay(settings.overlay, policy.info, list(policy.model.output))
        if settings.overlay
        else None
    )
    say(player.describe())
    video = VideoEncoder(args.out, env_factory.frames_per_second)
    film = OverlayCamera(video, overlay)
    rng = generator(settings.seed, "record")
    progress = EvaluationProgress(episodes=1)
    how = {**player.choices(), "go_on": film.watch, "progress": progress}
    try:
        with (
            heartbeat(lambda: f"Filming: {progress.steps:,} steps"),
            contextlib.closing(env_factory.make(1, rng, camera=film)) as envs,
        ):
            (episode,) = play(policy, envs, 1, rng, **how) or []
    except BaseException:
        video.abandon()
        raise
    print(f"{args.out}: score {episode.score:g} in {episode.length:,} steps")
