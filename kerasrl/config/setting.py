"""The declaration of one setting, from which its flag, its checks and its help follow."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection
from typing import Any


@dataclasses.dataclass(frozen=True)
class Need:
    """The condition under which a setting has an effect. At other times its flag is refused."""

    what: str
    is_met: Callable[[Any], bool]


@dataclasses.dataclass(frozen=True)
class Setting:
    """One setting of a `Settings` class.

    Attributes:
        default: A value, or a function that derives one from the other settings.
        help: The text of `--help`.
        group: The heading that it has there.
        minimum, maximum, above: The range of a number, or of a schedule's values.
        choices: The words that a text may be.
        aliases: Other names for it.
        bare: The value of a flag that is given without one.
        needs: When it has an effect.
        otherwise: Its value while it has no effect, if that matters.
        fit: A function of the settings and a value, which adapts the value to them.
        may_change: Whether a resumed run may differ in it.
        per_call: Whether it belongs to one command, so that a resumed run does not inherit it.
        part: For a setting that can name a user's code, the `module:name` of the base class.
        names_code: Whether it can name a user's code otherwise.
        repeats: Whether its flag can be given several times.
        from_number: Makes a schedule of a plain number, where that is not a constant one.
        redact: Takes the secret out of a value.
    """

    default: Any
    help: str
    group: str = "Agent"
    minimum: float = -math.inf
    maximum: float = math.inf
    above: float = -math.inf
    choices: Collection[str] = ()
    aliases: tuple[str, ...] = ()
    bare: Any = None
    needs: Need | None = None
    otherwise: Any = None
    fit: Callable[[Any, Any], Any] | None = None
    may_change: bool = False
    per_call: bool = False
    part: str | None = None
    names_code: bool = False
    repeats: bool = False
    from_number: Callable[[float], Any] | None = None
    redact: Callable[[Any], Any] | None = None
    name: str = ""
    type: Any = None

    def __get__(self, settings: Any, owner: Any = None) -> Any:
        return self if settings is None else settings._resolve(self)


def setting(default: Any, help: str, **rules: Any) -> Any:
    """Declares a setting, as an annotated attribute of a settings class.

    Args:
        default: A value, or a function of the settings, such as `lambda s: 0.01 / s.batch_size`.
        help: What `--help` says about it.
        **rules: Such as `minimum`, `maximum`, `above`, `choices` and `may_change`.
    """
    return Setting(default, help, **rules)


def group(title: str, **rules: Any) -> Callable[..., Any]:
    """Returns a `setting` function for settings that share a heading, and perhaps some rules."""
    return functools.partial(setting, group=title, **rules)


def override(default: Any, **rules: Any) -> Any:
    """Gives an inherited setting other rules. For another default alone, assign the value."""
    return functools.partial(dataclasses.replace, default=default, **rules)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
