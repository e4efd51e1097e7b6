"""Resolves what the user asked for to frozen settings. Nothing is written, or trained, here."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from kerasrl.checkpoints.dataset import require_as_recorded, settings_of_data
from kerasrl.config import stored as stored_settings
from kerasrl.config.environment import EnvSettings
from kerasrl.config.files import presets_of, read_config
from kerasrl.config.layers import Layer, normalized_key, read_layer, read_with_variants, subset
from kerasrl.config.run import RunSettings, StorageSettings
from kerasrl.config.setting import flag
from kerasrl.config.settings import Settings, settings_of
from kerasrl.config.values import is_users_part
from kerasrl.config.versions import (
    FROM_PYTHON_KEY,
    SETTINGS_VERSION,
    are_stored_settings,
    version_of,
)
from kerasrl.errors import InputError
from kerasrl.training.parts import import_object, label_of, with_part_settings

if TYPE_CHECKING:
    from kerasrl.envs.factory import EnvFactory, EnvSource

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | None


class Experiment(NamedTuple):
    """All that a run is made from. `parts` holds the user's own, or what makes them."""

    agent: str
    settings: RunSettings
    env_factory: "EnvFactory"
    parts: dict[str, Any]

    @property
    def is_users_agent(self) -> bool:
        return not presets_of(self.agent)

    def to_json(self) -> dict[str, Any]:
        """Returns the settings as `args.json` and checkpoints store them."""
        from_python = {FROM_PYTHON_KEY: sorted(self.settings.from_python)}
        return {"agent": self.agent, **stored_settings.to_json(self.settings), **from_python}


class Request:
    """The arguments of a `learn()` or of a command, read and checked one by one.

    Attributes:
        settings_type: The agent's settings, with those of the user's parts.
        given: The flags or keyword arguments.
        file: The preset or config file.
    """

    def __init__(
        self,
        agent: str,
        settings_type: type[RunSettings],
        env: "EnvSource | None",
        config: ConfigSource,
        arguments: Mapping[str, Any],
    ) -> None:
        self.agent, self._env = agent, None if isinstance(env, str | os.PathLike) else env
        self.preset = config if isinstance(config, str) and config in presets_of(agent) else None
        arguments = {key: value for key, value in arguments.items() if value is not None}
        if env is not self._env:
            arguments["env"] = env
        optimizer = {"optimizer": arguments.pop("optimizer")} if "optimizer" in arguments else {}
        if optimizer and not settings_type.takes_optimizer:
            raise InputError(
                f"optimizer= is for dqn. {agent} takes its optimizer's settings instead."
            )
        where, written = _read_config(agent, config)
        if are_stored_settings(written):
            stored_settings.require_parts_named(settings_type, written, arguments)
        parts = _users_parts(settings_type, written | arguments)
        self.settings_type = with_part_settings(settings_type, parts)
        self._parts = parts | optimizer
        labels = {name: label_of(x) for name, x in parts.items() if x is arguments.get(name)}
        self.given = read_layer(self.settings_type, arguments | labels)
        try:
            self.file = read_with_variants(self.settings_type, written)
        except InputError as error:
            raise InputError(f"In {where}: {error}") from None

    def as_written(self) -> Layer:
        """Returns the flags over the file, before anything is resolved."""
        return self.file.layer_as_written(self.settings_type, self.given) | self.given

    def storage(self) -> StorageSettings:
        return StorageSettings(**subset(StorageSettings, self.as_written())).checked()

    def resolve(self, stored: Mapping[str, Any] | None = None, step: int = 0) -> Experiment:
        """Resolves the settings against the environment, and against a run that is resumed.

        Flags beat the settings of offline data, which beat a user's file. That beats the `stored`
        settings, and these take the place of a preset. The defaults come last.

        Args:
            stored: The settings of the run to resume, with its `agent`.
            step: How far that run has come.
        """
        if stored and stored.get("agent") != self.agent:
            raise self._refusal([f"the agent was {stored.get('agent')} and is now {self.agent}"])
        file = read_with_variants(RunSettings, {}) if stored and self.preset else self.file
        layers = [file.layer_as_written(self.settings_type, self.given)]
        # The file's variants depend on resolved values, which depend on the variants. So this is
        # repeated until the two agree, which is nearly always at once.
        while True:
            experiment = self._resolve(layers[-1], stored or {})
            values = experiment.settings.values()
            spellings = {} if self._env else {"env": (layers[-1] | self.given).get("env")}
            layer = file.layer(lambda name, x: x in (values[name], spellings.get(name)))  # noqa: B023
            if layer == layers[-1] or experiment.settings.version == 1:
                break
            if layer in layers:
                raise InputError(
                    "A [when] table of the config undoes its own condition. Remove it."
                )
            layers.append(layer)
        if stored:
            self._require_agreement(experiment.settings, stored)
            if experiment.settings.num_steps < min(step, stored["num_steps"]):
                raise self._refusal([f"--num-steps (num_steps) is below the {step:,} done"])
        return experiment

    def _resolve(self, from_file: Layer, stored: Mapping[str, Any]) -> Experiment:
        from kerasrl.envs.lookup import open_env  # it loads the emulator, which --help does without

        kind, version = self.settings_type, version_of(stored) if stored else SETTINGS_VERSION
        from_file = {k: x for k, x in from_file.items() if k not in settings_of(StorageSettings)}
        written = from_file | self.given | self.storage().values()
        self._require_named(stored, written)
        resumed, data = stored_settings.stored_layer(kind, stored, written), Layer()
        if source := (resumed | written).get("offline"):
            # A run that has begun has the data itself, whatever has become of its source.
            data = dict(stored or settings_of_data(source, written["save_dir"]))
            data = stored_settings.stored_layer(EnvSettings, data, ())
            written |= data | self.given

        draft, shared = kind(**resumed | written), settings_of(EnvSettings)
        agents_defaults = {
            name: getattr(draft, name)
            for name, setting in shared.items()
            if settings_of(kind)[name].default != setting.default
        }
        defaults = agents_defaults | subset(EnvSettings, resumed)
        env_factory = open_env(subset(EnvSettings, written), self._env, defaults, version)
        require_as_recorded(env_factory.settings, data)
        if stored:
            self._require_agreement(env_factory.settings, stored)

        objects = [name for name in self._parts if name == "optimizer"]
        settings = kind(
            **resumed | written | env_factory.settings.values(),
            spec=env_factory.spec,
            version=version,
            given=self.given,
            from_file=from_file.keys() - self.given.keys() - resumed.keys(),
            from_python=[*objects, "env"] if env_factory.is_custom else objects,
        )
        return Experiment(self.agent, settings.checked(), env_factory, self._parts)

    def _require_named(self, stored: Mapping[str, Any], written: Layer) -> None:
        """Refuses to resume without the user's objects, or to import what only the run names."""
        stored_settings.require_parts_named(self.settings_type, stored, written)
        named = {*written, *self._parts, *(["env"] if self._env else [])}
        if missing := set(stored.get(FROM_PYTHON_KEY, ())) - named:
            raise self._refusal([f"it was given an object as {min(missing)}=, which is not stored"])
        if ":" in stored.get("env", "") and "env" not in named:
            raise InputError(
                f"The run's environment is {stored['env']}, whose module is imported only if you "
                f"name it too. Add --env {stored['env']}."
            )

    def _require_agreement(self, settings: Settings, stored: Mapping[str, Any]) -> None:
        if problems := stored_settings.contradictions(settings, stored):
            raise self._refusal(problems)

    def _refusal(self, problems: list[str]) -> InputError:
        return InputError(
            f"Cannot resume the run in {self.storage().save_dir}: {'; '.join(problems)}. "
            "Use its settings, or choose another --save-dir."
        )


def _read_config(agent: str, config: ConfigSource) -> tuple[str, Layer]:
    """Returns a name for messages, and the contents."""
    if not isinstance(config, str | os.PathLike | Mapping | None):
        raise InputError("config must be a preset's name, the path of a file, or a dict.")
    if isinstance(config, Mapping | None):
        where, written = "config", dict(config or {})
    else:
        where, written = os.fspath(config), read_config(agent, config)
    for key in [key for key in written if normalized_key(key) == "agent"]:
        if (meant_for := str(written.pop(key)).lower()) != agent.lower():
            raise InputError(f"{where} is for the agent {meant_for}, not {agent}.")
    return where, written


def _users_parts(settings_type: type, written: Mapping[str, Any]) -> dict[str, Any]:
    declared, parts = settings_of(settings_type), {}
    for name, value in {normalized_key(key): value for key, value in written.items()}.items():
        if name not in declared or not declared[name].part or value is None:
            continue
        if not isinstance(value, str):
            parts[name] = value
        elif is_users_part(value) or not declared[name].choices:
            parts[name] = import_object(value.strip(), flag(name))
    return parts
