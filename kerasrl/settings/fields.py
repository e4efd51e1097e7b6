"""How a setting is declared."""

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Need:
    """When a setting has an effect. Giving it at other times is refused, never ignored."""

    what: str
    is_met: Callable[[Any], bool]


@dataclasses.dataclass(frozen=True)
class Setting:
    """All that is known about one field of a config."""

    default: Any
    help: str
    group: str
    minimum: float = -math.inf
    maximum: float = math.inf
    above: float = -math.inf
    choices: Collection[str] = ()
    aliases: tuple[str, ...] = ()
    bare: Any = None  # the value of a flag that is given without one
    needs: Need | None = None
    may_change: bool = False  # whether a resumed run may differ from its checkpoint in this
    from_number: Callable[[float], Any] | None = None  # a plain number's schedule, if not constant
    redact: Callable[[str], str] | None = None  # takes the secret out of a value
    name: str = ""
    type: Any = None


def group(title: str) -> Callable[..., Any]:
    """A `setting(default, help, **rules)` function for the settings under one heading."""

    def setting(default: Any, help: str, **rules: Any) -> Any:
        return _field(Setting(default, help, title, **rules))

    return setting


def with_default(config: type, name: str, default: Any, **changes: Any) -> Any:
    """An inherited setting with another default."""
    return _field(dataclasses.replace(settings_of(config)[name], default=default, **changes))


def settings_of(config: type) -> Mapping[str, Setting]:
    """The settings of a config dataclass by name, each with its type less `| None`."""
    return _settings_of(config)


@functools.cache
def _settings_of(config: type) -> dict[str, Setting]:
    hints = typing.get_type_hints(config)
    found = {}
    for field in dataclasses.fields(config):
        if "setting" in field.metadata:
            hint = hints[field.name]
            plain = typing.get_args(hint)[0] if isinstance(hint, types.UnionType) else hint
            found[field.name] = dataclasses.replace(
                field.metadata["setting"], name=field.name, type=plain
            )
    return found


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _field(setting: Setting) -> Any:
    return dataclasses.field(
        default_factory=lambda: setting.default,
        repr=setting.redact is None,
        metadata={"setting": setting},
    )
