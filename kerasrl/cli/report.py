"""Compare runs in one HTML page, with its figures as PNG and its tables as CSV."""

import argparse
from pathlib import Path

from kerasrl.console import say
from kerasrl.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", metavar="DIR", type=Path, nargs="+", help="A run, or a folder with runs in it."
    )
    parser.add_argument(
        "--out",
        metavar="FILE.html",
        type=Path,
        required=True,
        help="The page to write. The figures and tables go in FILE_files beside it.",
    )


def run(args: argparse.Namespace) -> None:
    from kerasrl.reports.files import ReportFiles
    from kerasrl.reports.records import read_records
    from kerasrl.reports.study import Study
    from kerasrl.reports.tables import printable

    page: Path = args.out.expanduser()
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise InputError(f"--out must name a file that ends in .html, not {page}.")
    files = ReportFiles(page)
    study = Study(read_records(folder.expanduser() for folder in args.folders))
    files.write(study)
    for warning in study.warnings():
        say(f"Warning: {printable(warning)}")
    print(page)
