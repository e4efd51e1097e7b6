"""Takes along to a worker what the user's program has set on its classes and in its modules.

A worker imports those afresh, and would otherwise lack a change such as `Shop.price = 3`.
"""

import contextlib
import inspect
import numbers
import os
import pkgutil
import site
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from typing import Any

import cloudpickle
import numpy as np

Values = dict[str, dict[str, Any]]  # by `module:` or `module:Class`, and then by attribute

_INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


def values_around(makers: Iterable[Any]) -> Values:
    """Returns the plain values in the modules of these classes and functions.

    The modules of the user's own that those refer to are included.
    """
    waiting = [inspect.getmodule(x) for maker in makers for x in getattr(maker, "__mro__", [maker])]
    values: Values = {}
    while waiting:
        module = waiting.pop()
        if not module or not _is_importable(module) or f"{module.__name__}:" in values:
            continue
        values[f"{module.__name__}:"] = _plain_attributes(module)
        for name, member in list(vars(module).items()):
            if inspect.isclass(member) and member.__module__ == module.__name__:
                values[f"{module.__name__}:{name}"] = _plain_attributes(member)
            elif (home := inspect.getmodule(member)) and _is_users(home):
                waiting.append(home)
    return values


def set_values(values: Values) -> None:
    for owner_name, attributes in values.items():
        with contextlib.suppress(ImportError, AttributeError):  # it was made at run time
            owner = pkgutil.resolve_name(owner_name)
            for name, value in attributes.items():
                # What is equal stays, since other objects may hold on to it.
                if not _is_same(vars(owner).get(name), value):
                    setattr(owner, name, value)


@contextlib.contextmanager
def counters_put_back(makers: Iterable[Any]) -> Iterator[None]:
    """Undoes what a block does to the numbers on these classes and in their modules."""
    classes = [x for maker in makers for x in getattr(maker, "__mro__", [maker])]
    owners = filter(None, [*classes, *map(inspect.getmodule, classes)])
    before = [
        (x, k, n)
        for x in owners
        for k, n in getattr(x, "__dict__", {}).items()
        if type(n) in (int, float, bool)
    ]
    try:
        yield
    finally:
        for owner, name, number in before:
            if vars(owner).get(name) is not number:
                setattr(owner, name, number)


def _is_same(present: Any, value: Any) -> bool:
    return _is_plain(present) and cloudpickle.dumps(present) == cloudpickle.dumps(value)


def _is_importable(module: types.ModuleType) -> bool:
    """The script's own classes travel by value."""
    return module.__name__.partition(".")[0] not in {*sys.stdlib_module_names, "__main__"}


def _is_users(module: types.ModuleType) -> bool:
    file = getattr(module, "__file__", None) or _INSTALLED[0]
    return not file.startswith(_INSTALLED) and module.__name__.partition(".")[0] != "kerasrl"


def _plain_attributes(owner: Any) -> dict[str, Any]:
    return {k: x for k, x in vars(owner).items() if not k.startswith("__") and _is_plain(x)}


def _is_plain(value: Any, depth: int = 8) -> bool:
    """Returns whether it is data, or a function of the script's. A generator or a handle is not."""
    if isinstance(value, numbers.Number | str | bytes | os.PathLike | np.ndarray | np.bool_ | None):
        return True
    if inspect.isfunction(value):
        return value.__module__ == "__main__"
    home = inspect.getmodule(type(value))
    if isinstance(value, types.SimpleNamespace) or (home and _is_users(home)):
        value = getattr(value, "__dict__", value)
    if isinstance(value, dict):
        value = list(value.items())
    is_container = isinstance(value, list | tuple | set | frozenset)
    return is_container and depth > 0 and all(_is_plain(item, depth - 1) for item in value)
