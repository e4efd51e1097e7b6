"""The report as one HTML page that needs no other file, no network and no script."""

import base64
from collections.abc import Sequence
from typing import Any

import jinja2

from kerasrl.console import format_score
from kerasrl.reports.figures import Chart
from kerasrl.reports.study import Study
from kerasrl.reports.tables import Table, printable


def page_of(title: str, study: Study, pictures: Sequence[Chart], tables: Sequence[Table]) -> bytes:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("kerasrl.reports", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.filters |= {"shown": _shown, "base64": lambda data: base64.b64encode(data).decode()}
    page = templates.get_template("page.html")
    return page.render(title=title, study=study, pictures=pictures, tables=tables).encode()


def _shown(value: Any) -> str:
    if isinstance(value, float):
        if abs(value) >= 1000:
            return f"{value:,.0f}"
        return format_score(value, 1 if abs(value) >= 10 else 3)
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else printable(str(value))
