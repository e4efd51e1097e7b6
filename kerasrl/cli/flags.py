"""Flags, derived from settings."""

import argparse
import dataclasses
import re
import types
from typing import Any, NoReturn

from absl.flags import argparse_flags

from kerasrl.config.layers import normalized_key, read_layer
from kerasrl.config.other_names import SHORTHANDS, suggestion_for, synonyms_among
from kerasrl.config.setting import Setting, flag
from kerasrl.config.settings import Group, Settings, settings_of
from kerasrl.core.errors import InputError
from kerasrl.core.schedules import Schedule, as_schedule

_METAVARS = {
    int: "N",
    float: "X",
    str: "TEXT",
    Schedule: "SCHEDULE",
    tuple[int, ...]: "N,N",
    tuple[str, ...]: "TEXT,TEXT",
    dict[str, Any]: "KEY=VALUE",
}


_RECIPES = {"task": "beyond Atari", "pixels": "on Atari's pixels", "ram": "on Atari's RAM"}


class Parser(argparse_flags.ArgumentParser):
    """Takes `--a_b` for `--a-b`, and raises `InputError` in place of printing the usage."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs, allow_abbrev=False, inherited_absl_flags=None)
        # Python's own pattern takes -1e3 for a flag.
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf|nan)")

    def error(self, message: str) -> NoReturn:
        if re.search(r"(arguments: |explicit argument ')(true|false)\b", message, re.IGNORECASE):
            message += ". A switch takes no value: write --NAME or --no-NAME"
        raise InputError(f"{message}. See {self.prog} --help.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        words = [self._in_our_names(_respell(arg)) for arg in args]
        namespace, unknown = super().parse_known_args(words, namespace)
        for word in unknown:
            if word.startswith("--"):
                name = word.partition("=")[0]
                hint = self._suggestion_for(name)
                raise InputError(f"There is no flag {name}.{hint or f' See {self.prog} --help.'}")
        return namespace, unknown

    def _in_our_names(self, word: str) -> str:
        """Returns a flag of another library's as ours, if it means the same."""
        match = re.fullmatch(r"(--no-|--)([\w-]+)(=.*)?", word, re.DOTALL)
        if not match or match[1] + match[2] in self._option_string_actions:
            return word
        name, known = normalized_key(match[2]), map(normalized_key, self._option_string_actions)
        ours = synonyms_among([option.lstrip("_") for option in known]).get(name)
        if ours and name in SHORTHANDS:
            return f"--{ours}={SHORTHANDS[name][1]}" if word == f"--{match[2]}" else word
        return match[1] + flag(ours)[2:] + (match[3] or "") if ours else word

    def _suggestion_for(self, unknown: str) -> str:
        start = "--no-" if unknown.startswith("--no-") else "--"
        known = [name for name in self._option_string_actions if name.startswith(start)]
        names = [normalized_key(name.removeprefix(start)) for name in known]
        return suggestion_for(
            normalized_key(unknown.removeprefix(start)), names, lambda name: start + flag(name)[2:]
        )


def add_settings(parser: argparse.ArgumentParser, settings_type: type[Settings]) -> None:
    groups: dict[str, Any] = {}
    for setting in settings_of(settings_type).values():
        if setting.group not in groups:
            groups[setting.group] = parser.add_argument_group(setting.group)
        default = show_default(setting)
        explained = setting.help.partition(" Default:")[0] if default else setting.help
        explained += default and f" Default: {default}."
        for recipe, other in recipe_defaults(settings_type, setting).items():
            explained += f" Without a preset, {_RECIPES[recipe]}: {other}."
        how: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
        if setting.type is not bool:
            how = {"metavar": "|".join(setting.choices) or _METAVARS[setting.type]}
        if setting.type == dict[str, Any]:
            how |= {"nargs": "+", "action": "extend"}
        if setting.repeats:
            how = {"metavar": "MODULE:NAME", "action": "append"}
        if setting.bare is not None:
            how |= {"nargs": "?", "const": setting.bare}
        groups[setting.group].add_argument(
            *map(flag, (setting.name, *setting.aliases)),
            dest=setting.name,
            help=explained.replace("%", "%%"),
            **how,
        )


def given_settings(args: argparse.Namespace, settings_type: type) -> dict[str, Any]:
    return {
        name: value
        for name in settings_of(settings_type)
        if (value := getattr(args, name)) is not None
    }


def read_settings(args: argparse.Namespace, settings_type: type[Group], **others: Any) -> Group:
    """Returns the flags' values over `others`. A flag that has no effect is refused."""
    given = read_layer(settings_type, given_settings(args, settings_type))
    settings = settings_type(**others | given, given=given)
    settings.refuse_unused()
    return settings


def show_default(setting: Setting) -> str:
    """Returns nothing where the default depends on other settings, which the help explains."""
    default = setting.default
    if isinstance(default, bool):
        return "on" if default else "off"
    if isinstance(default, int) and default >= 10_000:
        return f"{default:_}"
    if isinstance(default, list):
        default = as_schedule(default)
    if isinstance(default, tuple):
        return ",".join(map(str, default))
    return "" if default is None or isinstance(default, types.FunctionType) else str(default)


def recipe_defaults(settings_type: type[Settings], setting: Setting) -> dict[str, str]:
    """Returns the setting's default in each recipe that has one of its own."""
    return {
        name: show_default(dataclasses.replace(setting, default=recipe[setting.name]))
        or "it is chosen for the run"
        for name, recipe in settings_type.recipes.items()
        if setting.name in recipe
    }


def _respell(word: str) -> str:
    name, equals, value = word.partition("=")
    return name.replace("_", "-") + equals + value if word.startswith("--") else word
