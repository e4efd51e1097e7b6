"""Runs that differ only in game and seed form a group, named by what sets it apart."""

import json
from collections.abc import Sequence
from typing import Any

from kerasrl.agents import config_type
from kerasrl.reports.records import Record
from kerasrl.settings.fields import settings_of
from kerasrl.settings.values import write_value
from kerasrl.settings.versions import DEFAULT_EPISODE_STEPS

# Of the settings that a resumed run may change, only these bear on its scores.
_STILL_MATTER = {
    "num_steps",
    "num_envs",
    "eval_epsilon",
    "eval_sample",
    "overlap",
    "mixed_precision",
}
_NEVER_MATTER = {"env", "seed", "gym_monitor"}

Recipe = dict[str, Any]


def name_groups(records: Sequence[Record]) -> None:
    """Sets each readable record's `group`."""
    known = [record for record in records if record.settings]
    recipes = [_recipe(record.settings) for record in known]
    distinct = {_key(recipe): recipe for recipe in recipes}
    has_agents = len({recipe["agent"] for recipe in recipes}) > 1
    names: dict[str, str] = {}
    for agent in {recipe["agent"] for recipe in recipes}:
        peers = {key: recipe for key, recipe in distinct.items() if recipe["agent"] == agent}
        telling = _telling_settings(list(peers.values()))
        for key, recipe in peers.items():
            words = [
                f"{name}={_text(recipe[name])}" for name in telling if recipe[name] is not None
            ]
            names[key] = ", ".join([agent] * (has_agents or not words) + words)
    for record, recipe in zip(known, recipes, strict=True):
        record.group = names[_key(recipe)]


def _recipe(settings: dict[str, Any]) -> Recipe:
    """A setting is None where it has no effect, or is newer than the run."""
    recipe = {"agent": settings["agent"]}
    for name, setting in settings_of(config_type(settings["agent"])).items():
        if name in _STILL_MATTER or not (setting.may_change or name in _NEVER_MATTER):
            recipe[name] = settings.get(name)
            if setting.default is False and recipe[name] is None:
                recipe[name] = False
    recipe["max_episode_steps"] = recipe["max_episode_steps"] or DEFAULT_EPISODE_STEPS
    if recipe["level_seed"] == settings.get("seed"):
        recipe["level_seed"] = None
    return recipe


def _key(recipe: Recipe) -> str:
    settings = settings_of(config_type(recipe["agent"]))
    defaults = {name: write_value(s, s.default) for name, s in settings.items()}
    return json.dumps({k: defaults.get(k) if x is None else x for k, x in recipe.items()})


def _telling_settings(recipes: list[Recipe]) -> list[str]:
    """One that only came into effect through another is left out, unless it is needed."""

    def count(names: list[str]) -> int:
        return len({json.dumps([recipe[name] for name in names]) for recipe in recipes})

    telling = [
        name for name in recipes[0] if len({json.dumps(r[name]) for r in recipes} - {"null"}) > 1
    ]
    for name in recipes[0]:
        if count([*telling, name]) > count(telling):
            telling.append(name)
    return telling


def _text(value: Any) -> str:
    if isinstance(value, dict) and isinstance(value.get("endpoints"), list):
        value = {key: x for key, x in value.items() if key != "kind" and x is not None}
        value = value["endpoints"] if len(value) == 1 else value
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
