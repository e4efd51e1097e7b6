"""Compare runs in one HTML page, with its figures as PNG and its tables as CSV."""

import argparse
from pathlib import Path

from kerasrl import atomic
from kerasrl.errors import InputError

_PARTS = ("aggregates", "profiles", "improvement", "curves-steps", "curves-time", "scores", "runs")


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
    from kerasrl.reports.figures import pictures_of
    from kerasrl.reports.page import page_of
    from kerasrl.reports.records import read_records
    from kerasrl.reports.study import Study
    from kerasrl.reports.tables import printable, tables_of
    from kerasrl.runs.display import say

    page: Path = args.out
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise InputError(f"--out must name a file that ends in .html, not {page}.")
    parts = page.with_name(f"{page.stem}_files")
    if reason := atomic.why_unwritable(page.parent) or atomic.why_unwritable(parts):
        raise InputError(f"Cannot write {page}: {reason}. Choose another --out.")
    study = Study(read_records(args.folders))
    pictures, tables = pictures_of(study), tables_of(study)
    files = {f"{picture.name}.png": picture.png for picture in pictures}
    files |= {f"{table.name}.csv": table.as_csv() for table in tables}

    parts.mkdir(parents=True, exist_ok=True)
    for name in {f"{part}.{kind}" for part in _PARTS for kind in ("png", "csv")} - files.keys():
        (parts / name).unlink(missing_ok=True)  # it would pass for part of this report
    for name, content in files.items():
        atomic.write_bytes(parts / name, content)
    atomic.write_bytes(page, page_of(page.stem, study, pictures, tables))
    for warning in study.warnings():
        say(f"Warning: {printable(warning)}")
    print(page)
