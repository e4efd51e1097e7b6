"""Write a run's policy as a SavedModel."""

import argparse
from pathlib import Path

from kerasrl.cli.playing import add_model_arguments
from kerasrl.errors import InputError
from kerasrl.policy.files import load
from kerasrl.policy.metadata import require_free_for_export


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("out_dir", metavar="OUT_DIR", help="A new folder, or an earlier export.")


def run(args: argparse.Namespace) -> None:
    require_free_for_export(Path(args.out_dir).expanduser())
    policy = load(args.run, args.model)
    try:
        policy.export(args.out_dir)
    except (NotADirectoryError, FileExistsError, FileNotFoundError, PermissionError) as error:
        raise InputError(f"Cannot write to {args.out_dir}: {error.strerror}.") from None
    print(args.out_dir)
