"""Train an agent, or resume its run."""

import argparse
import datetime
import os
import re
from collections.abc import Sequence
from pathlib import Path

from kerasrl.agents.agent import Agent
from kerasrl.agents.registry import AGENTS, find_agent
from kerasrl.cli.flags import add_settings, given_settings
from kerasrl.config.run import RunSettings
from kerasrl.config.setting import flag
from kerasrl.config.settings import settings_of
from kerasrl.console import counted, expendable_output, format_score
from kerasrl.errors import InputError


def add_arguments(parser: argparse.ArgumentParser, words: Sequence[str] = ()) -> None:
    """Adds a parser for each agent. `words` may name a user's agent or parts, which add flags."""
    agents = parser.add_subparsers(
        metavar="AGENT", required=True, help="One of these, or module:name."
    )
    chosen = words[0] if words else ""
    own = {chosen: find_agent(chosen)} if ":" in chosen else {}
    for name, agent in (AGENTS | own).items():
        settings_type = _settings_type(agent, words[1:]) if name == chosen else agent.settings_type
        labels = "".join(f" [{label}]" for _, label in settings_type.positional)
        trainer = agents.add_parser(
            name,
            prog=f"kerasrl train {name}",
            help=agent.summary,
            usage=f"kerasrl train {name}{labels} [--config PRESET_OR_FILE] [flags]",
            description=f"Train by {agent.summary}. Flags beat the config, which beats the "
            "defaults. A SCHEDULE is a number, or step:value points such as 0:1,10%:0.05.",
        )
        trainer.set_defaults(agent=agent, settings_type=settings_type)
        trainer.add_argument(
            "--config",
            metavar="PRESET_OR_FILE",
            help="A preset (see kerasrl presets), a TOML file or an args.json.",
        )
        for setting, label in settings_type.positional:
            trainer.add_argument(label, nargs="?", help=f"The same as {flag(setting)}.")
        add_settings(trainer, settings_type)


def _settings_type(agent: Agent, words: Sequence[str]) -> type[RunSettings]:
    """Returns the agent's settings, with those of the parts that the flags or the config name."""
    scanner = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("config", *(k for k, x in settings_of(agent.settings_type).items() if x.part)):
        scanner.add_argument(flag(name), nargs="?")
    parts = vars(scanner.parse_known_args(words)[0])
    return agent.request(None, parts.pop("config"), parts).settings_type


@expendable_output()
def run(args: argparse.Namespace) -> None:
    agent, given = args.agent, given_settings(args, args.settings_type)
    for name, label in args.settings_type.positional:
        if (value := getattr(args, label)) is not None and given.setdefault(name, value) != value:
            raise InputError(f"{label} and {flag(name)} differ. Give one of them.")
    written = args.settings_type(**agent.request(None, args.config, given).as_written())
    folder = (
        written.save_dir or os.environ.get("OPENAI_LOGDIR") or _new_folder(agent.name, written.env)
    )
    progress = agent.launch(agent.request(None, args.config, given | {"save_dir": folder}))
    print(f"Trained for {progress.step:,} steps in {progress.seconds:,.0f} s.")
    if evaluation := progress.evaluation:
        games = counted(len(evaluation.scores), "evaluation game")
        print(f"Mean score over {games}: {format_score(evaluation.mean)}")
        if held_out := evaluation.held_out:
            gap = format_score(evaluation.mean - held_out.mean)
            print(f"On held-out levels: {format_score(held_out.mean)}, a gap of {gap}")
    print(f"Run folder: {folder}", flush=True)


def _new_folder(agent: str, env: str) -> str:
    game = re.sub(r"[^\w.-]+", "-", Path(env).name).lower()
    stem = Path("runs", f"{agent}-{game}-{datetime.datetime.now().astimezone():%Y%m%d-%H%M%S}")
    # The process id keeps apart runs that are started in the same second.
    return f"{stem}-{os.getpid()}"
