"""A report on disk: the page, and its figures and tables in a folder beside it."""

import base64
from pathlib import Path

from kerasrl import atomic
from kerasrl.errors import InputError
from kerasrl.reports.figures import SOFTWARE, charts_of
from kerasrl.reports.page import page_of
from kerasrl.reports.study import Study
from kerasrl.reports.tables import HEADERS, tables_of

_FIGURES = ("aggregates", "profiles", "improvement", "curves-steps", "curves-time")
_PARTS = [*(f"{name}.png" for name in _FIGURES), *(f"{name}.csv" for name in HEADERS)]
# The page of every release has these words in its head and its footer.
_IN_EVERY_PAGE = (b"default-src 'none'; img-src data:", b"as published with DQN Zoo")


class ReportFiles:
    """Refuses at once a place that cannot be written, or that has someone else's files."""

    def __init__(self, page: Path) -> None:
        self._page, self._folder = page, page.with_name(f"{page.stem}_files")
        if reason := atomic.why_unwritable(page.parent) or atomic.why_unwritable(self._folder):
            raise InputError(f"Cannot write {page}: {reason}. Choose another --out.")
        atomic.require_replaceable(page, _is_page, "choose another --out")
        for name in _PARTS:
            atomic.require_replaceable(self._folder / name, self._is_part, "choose another --out")

    def write(self, study: Study) -> None:
        pictures, tables = charts_of(study), tables_of(study)
        parts = {f"{picture.name}.png": picture.png for picture in pictures}
        parts |= {f"{table.name}.csv": table.as_csv() for table in tables}
        self._folder.mkdir(parents=True, exist_ok=True)
        for name in _PARTS:
            if name in parts:
                atomic.write_bytes(self._folder / name, parts[name])
            else:
                (self._folder / name).unlink(missing_ok=True)  # it would pass for this report's
        atomic.write_bytes(self._page, page_of(self._page.stem, study, pictures, tables))

    def _is_part(self, path: Path) -> bool:
        content = path.read_bytes()
        if path.suffix == ".csv":
            return content.startswith(f"{HEADERS[path.stem]}\r\n".encode())
        # A figure of release 0.1.0 does not name its software, but its page has a copy of it.
        is_marked = f"Software\0{SOFTWARE}".encode() in content
        return is_marked or base64.b64encode(content) in self._page.read_bytes()


def _is_page(path: Path) -> bool:
    content = path.read_bytes()
    return all(words in content for words in _IN_EVERY_PAGE)
