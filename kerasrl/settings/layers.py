"""Flags over a file over the defaults."""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

from kerasrl.errors import InputError
from kerasrl.settings.fields import flag, settings_of
from kerasrl.settings.suggestions import suggestion_for
from kerasrl.settings.values import read_value, write_value
from kerasrl.settings.versions import VERSION_KEY, upgraded


def spelled(key: object) -> str:
    return str(key).strip().lower().replace("-", "_")


def true_name(config_type: type, key: object) -> str | None:
    return _names(config_type).get(spelled(key))


@functools.cache
def _names(config_type: type) -> dict[str, str]:
    settings = settings_of(config_type).values()
    return {alias: s.name for s in settings for alias in (s.name, *s.aliases)}


def read_layer(config_type: type, written: Mapping[str, Any]) -> dict[str, Any]:
    """Typed values under their true names. A value of None leaves its setting unsaid."""
    settings, values = settings_of(config_type), dict[str, Any]()
    for key, value in upgraded(written).items():
        if not (name := true_name(config_type, key)):
            hint = suggestion_for(spelled(key), _names(config_type))
            raise InputError(f"There is no setting {key!r}.{hint}")
        if name in values:
            raise InputError(f"{name} is given twice, under two spellings. Keep one.")
        if value is not None:
            values[name] = read_value(settings[name], value)
    return values


@dataclasses.dataclass(frozen=True)
class ConfigFile:
    """A file's settings, and its `[when.SETTING.VALUE]` tables as (setting, value, settings)."""

    settings: dict[str, Any]
    variants: list[tuple[str, Any, dict[str, Any]]]

    def layer(self, applies: Callable[[str, Any], bool]) -> dict[str, Any]:
        """Returns the settings, with those of each variant whose setting and value apply."""
        layer = dict(self.settings)
        for name, value, settings in self.variants:
            if applies(name, value):
                layer |= settings
        return layer

    def layer_as_written(self, config_type: type, given: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the layer for the values before anything is resolved."""
        defaults = {name: setting.default for name, setting in settings_of(config_type).items()}
        written = defaults | self.settings | dict(given)
        return self.layer(lambda name, value: written[name] == value)


def read_with_variants(config_type: type, written: Mapping[str, Any]) -> ConfigFile:
    plain = dict(written)
    tables = [plain.pop(key) for key in written if spelled(key) == "when"]
    variants = [
        (name, value, read_layer(config_type, _table(variant)))
        for table in tables
        for key, by_value in _table(table).items()
        for text, variant in _table(by_value).items()
        for name, value in read_layer(config_type, {key: text}).items()
    ]
    return ConfigFile(read_layer(config_type, plain), variants)


def _table(written: Any) -> Mapping[str, Any]:
    if not isinstance(written, Mapping):
        raise InputError("A variant is a table named [when.SETTING.VALUE].")
    return written


def unmet_needs(config: Any) -> dict[str, str]:
    """For each setting that has no effect in `config`, what it would need."""
    return {
        name: setting.needs.what
        for name, setting in settings_of(type(config)).items()
        if setting.needs and not setting.needs.is_met(config)
    }


def refuse_unused(config: Any, given: Mapping[str, Any]) -> None:
    for name, what in unmet_needs(config).items():
        if name in given and given[name] is not False:
            raise InputError(f"{flag(name)} ({name}) has no effect here: it needs {what}.")


def to_json(config: Any) -> dict[str, Any]:
    """Every setting as plain JSON, without secrets. One that has no effect is null."""
    unused = unmet_needs(config)
    written = {
        name: None if name in unused else write_value(setting, getattr(config, name))
        for name, setting in settings_of(type(config)).items()
    }
    plain: dict[str, Any] = json.loads(json.dumps(written))
    return plain | {VERSION_KEY: config.settings_version}


def contradictions(config: Any, saved: Mapping[str, Any]) -> list[str]:
    """How `config` differs from a saved one, in the settings that a run cannot change."""
    now, changes = to_json(config), {}
    for name, setting in settings_of(type(config)).items():
        # A setting that is newer than the checkpoint had, in effect, its default.
        then = saved.get(name, write_value(setting, setting.default))
        is_comparable = name in saved or None not in (then, now[name])
        if is_comparable and not setting.may_change and then != now[name]:
            changes[name] = (then, now[name])
    # A setting that only came into or went out of effect is rarely the cause.
    causes = {name: pair for name, pair in changes.items() if None not in pair} or changes
    return [
        f"{flag(name)} ({name}) was {json.dumps(then)} and is now {json.dumps(value)}"
        for name, (then, value) in causes.items()
    ]
