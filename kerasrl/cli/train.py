"""Train an agent, or resume its run."""

import argparse
import datetime
import os
import re
from pathlib import Path

from kerasrl.agents import AGENTS, config_type
from kerasrl.cli.flags import add_settings, given_settings
from kerasrl.console import expendable_output, format_score
from kerasrl.errors import InputError
from kerasrl.settings.fields import flag
from kerasrl.settings.layers import read_layer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    agents = parser.add_subparsers(dest="agent", metavar="AGENT", required=True)
    for agent, summary in AGENTS.items():
        labels = "".join(f" [{label}]" for _, label in config_type(agent).positional)
        trainer = agents.add_parser(
            agent,
            prog=f"kerasrl train {agent}",
            help=summary,
            usage=f"kerasrl train {agent}{labels} [--config PRESET_OR_FILE] [flags]",
            description=f"Train by {summary}. Flags beat the config, which beats the defaults. "
            "A SCHEDULE is a number, or step:value points such as 0:1,10%:0.05.",
        )
        trainer.add_argument(
            "--config",
            metavar="PRESET_OR_FILE",
            default="atari",
            help="A preset (see kerasrl presets), a TOML file or an args.json. Default: atari.",
        )
        for name, label in config_type(agent).positional:
            trainer.add_argument(label, nargs="?", help=f"The same as {flag(name)}.")
        add_settings(trainer, config_type(agent))


@expendable_output()
def run(args: argparse.Namespace) -> None:
    from kerasrl.agents.launch import launch, layered, read_config_file

    given = given_settings(args, config_type(args.agent))
    for name, label in config_type(args.agent).positional:
        if (value := getattr(args, label)) is not None and given.setdefault(name, value) != value:
            raise InputError(f"{label} and {flag(name)} differ. Give one of them.")
    kind = config_type(args.agent)
    typed = read_layer(kind, given)
    from_file = read_config_file(args.agent, args.config).layer_as_written(kind, typed)
    said = layered(kind, from_file, typed)
    folder = said.save_dir or os.environ.get("OPENAI_LOGDIR") or _new_folder(args.agent, said.env)
    progress = launch(args.agent, None, args.config, {"save_dir": folder} | given)
    print(f"Trained for {progress.step:,} steps in {progress.seconds:,.0f} s.")
    if evaluation := progress.evaluation:
        games, mean = len(evaluation.scores), format_score(evaluation.mean)
        print(f"Mean score over {games} evaluation games: {mean}")
        if held_out := evaluation.held_out:
            gap = format_score(evaluation.mean - held_out.mean)
            print(f"On held-out levels: {format_score(held_out.mean)}, a gap of {gap}")
    print(f"Run folder: {folder}", flush=True)


def _new_folder(agent: str, env: str) -> str:
    game = re.sub(r"[^\w.-]+", "-", Path(env).name).lower()
    stem = Path("runs", f"{agent}-{game}-{datetime.datetime.now().astimezone():%Y%m%d-%H%M%S}")
    # The process id keeps apart runs that are started in the same second.
    return f"{stem}-{os.getpid()}"
