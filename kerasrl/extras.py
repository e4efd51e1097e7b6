"""Optional parts, and how to get them."""

import importlib.util

from kerasrl.errors import InputError


def require_extra(extra: str, package: str, needed_by: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise InputError(
            f'{needed_by} needs {package}. In the kerasrl folder, run: pip install ".[{extra}]"'
        )
