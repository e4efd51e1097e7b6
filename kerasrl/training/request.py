"""Resolves what the user asked for to frozen settings. Nothing is written, or trained, here."""

import functools
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from kerasrl.checkpoints.dataset import require_apart, require_as_recorded, settings_of_data
from kerasrl.config import stored as stored_settings
from kerasrl.config.addresses import remote_address
from kerasrl.config.environment import EnvSettings
from kerasrl.config.files import preset_named, presets_of, read_config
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
from kerasrl.imports import import_name, label_of
from kerasrl.policy.metadata import describe_inputs
from kerasrl.policy.model_file import ModelFile
from kerasrl.training.fine_tuning import info_of, inherited_settings, torso_maker
from kerasrl.training.parts import import_object, with_part_settings

if TYPE_CHECKING:
    from kerasrl.envs.factory import EnvFactory, EnvSource
    from kerasrl.envs.workers import Workers

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | None


_SOURCE_TORSO = "<torso of init_from>"


class Experiment(NamedTuple):
    """All that a run is made from. `parts` holds the user's own, or what makes them."""

    agent: str
    settings: RunSettings
    env_factory: "EnvFactory"
    parts: dict[str, Any]
    eval_factory: "EnvFactory"
    init_from: Any  # a ModelFile or a Policy
    preset: str | None

    @property
    def is_users_agent(self) -> bool:
        return not presets_of(self.agent)

    @property
    def workers(self) -> "Workers":
        from kerasrl.envs.workers import Workers

        return Workers(self.settings.env_workers, self.settings.env_timeout)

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
        self.preset = preset_named(agent, config)
        arguments = {key: value for key, value in arguments.items() if value is not None}
        if env is not self._env:
            arguments["env"] = env
        optimizer = {"optimizer": arguments.pop("optimizer")} if "optimizer" in arguments else {}
        if optimizer and not settings_type.takes_optimizer:
            raise InputError(
                f"optimizer= is for dqn. {agent} takes its optimizer's settings instead."
            )
        where, written = _read_config(agent, config)
        self._objects = _take_objects(arguments)
        self._model_file = functools.cache(ModelFile)  # a remote one is fetched only once
        self._is_stored_config = are_stored_settings(written)
        if self._is_stored_config:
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
        has_source_torso = stored.get("network") == _SOURCE_TORSO
        inherits_torso = has_source_torso and "init_from" in written
        self._require_named(stored, written | ({"network": None} if inherits_torso else {}))
        resumed, data = stored_settings.stored_layer(kind, stored, written), Layer()
        parts, source_policy = self._parts, self._objects.get("init_from", written.get("init_from"))
        if source_policy is not None and (not stored or has_source_torso):
            if "init_from" not in self._objects:
                source_policy = self._find_model(source_policy)
            resumed, parts = self._inherit(source_policy, resumed, written)
        if source := (resumed | written).get("offline"):
            require_apart(source, written["save_dir"])
            # A run that has begun has the data itself, whatever has become of its source.
            data = dict(stored or settings_of_data(source))
            data = stored_settings.stored_layer(EnvSettings, data, ())
            written |= data | self.given

        draft, shared = kind(**resumed | written), settings_of(EnvSettings)
        agents_defaults = {
            name: getattr(draft, name)
            for name, setting in shared.items()
            if settings_of(kind)[name].default != setting.default
        }
        defaults = agents_defaults | subset(EnvSettings, resumed)
        if stored or data or self._is_stored_config:
            defaults.setdefault("action_masks", False)  # unless it stored them, it had none
        may_call = "env" in self.given or (
            "env" in written and not self._is_stored_config and not data
        )
        env_settings, wrappers = subset(EnvSettings, written), self._objects.get("wrapper", ())
        env_factory = open_env(env_settings, self._env, defaults, version, wrappers, may_call)
        if env_factory.num_envs:
            resumed.setdefault("num_envs", env_factory.num_envs)
        require_as_recorded(env_factory.settings, data)
        if stored:
            self._require_agreement(env_factory.settings, stored)

        objects = [name for name in self._parts if name == "optimizer"]
        settings = kind(
            **resumed | written | env_factory.settings.values(),
            spec=env_factory.spec,
            can_copy_env=env_factory.can_copy,
            recipe="" if stored or self.preset or self._is_stored_config else env_factory.recipe,
            version=version,
            given=self.given,
            from_file=from_file.keys() - self.given.keys() - resumed.keys(),
            from_python=[*objects, "env"] if env_factory.is_custom else objects,
        )
        eval_factory = env_factory
        if (eval_env := self._objects.get("eval_env", settings.checked().eval_env)) is not None:
            eval_factory = _open_eval_env(eval_env, env_factory, wrappers)
        source_policy = None if stored else source_policy
        return Experiment(
            self.agent, settings, env_factory, parts, eval_factory, source_policy, self.preset
        )

    def _find_model(self, source: str) -> ModelFile:
        """An address is on the server of `remote_endpoint`, unless that is another provider's."""
        storage = self.storage()
        remote = remote_address(storage)
        is_there = source.startswith(f"{remote.protocol}://") if remote else "://" in source
        return self._model_file(source, endpoint=storage.remote_endpoint if is_there else None)

    def _inherit(self, source: Any, resumed: Layer, written: Layer) -> tuple[Layer, dict[str, Any]]:
        """Returns the settings and the parts, with those of the policy to be fine-tuned."""
        info, parts = info_of(source), dict(self._parts)
        inherited = subset(self.settings_type, inherited_settings(info))
        if inherited.get("network") and "network" not in parts:
            inherited["network"], parts["network"] = _SOURCE_TORSO, torso_maker(source)
        if self._env is None and "env" not in written | resumed:
            if info.get("custom_env"):
                raise InputError(f"--init-from was trained on {info['env']}. Give that with --env.")
            inherited |= {
                name: info[name]
                for name in (
                    "env",
                    "env_kwargs",
                    "wrapper",
                    "sticky_actions",
                    "game_mode",
                    "difficulty",
                )
                if info.get(name) is not None
            }
        stored_settings.require_parts_named(self.settings_type, inherited, {*written, *parts})
        for name in inherited.keys() - self.given.keys() if self.preset else ():
            written.pop(name, None)
        return read_layer(self.settings_type, inherited) | resumed, parts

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


def _take_objects(arguments: dict[str, Any]) -> dict[str, Any]:
    """Returns the objects that are no parts, and leaves labels among the arguments."""
    objects = {}
    for name in ("eval_env", "init_from"):
        if not isinstance(arguments.get(name), str | os.PathLike | None):
            objects[name], arguments[name] = arguments[name], f"<{type(arguments[name]).__name__}>"
    wrappers = arguments.get("wrapper", ())
    wrappers = wrappers if isinstance(wrappers, list | tuple) else [wrappers]
    if any(map(callable, wrappers)):
        objects["wrapper"] = [x if callable(x) else import_name(x, "--wrapper") for x in wrappers]
        arguments["wrapper"] = [label_of(x) if callable(x) else x for x in wrappers]
    return objects


def _open_eval_env(source: "EnvSource", training: "EnvFactory", wrappers: Any) -> "EnvFactory":
    """Opens `eval_env` under the run's protocol. One that is named gets the run's wrappers too."""
    from kerasrl.envs.lookup import open_env

    settings, is_name = training.settings, isinstance(source, str)
    values = {k: x for k, x in settings.values().items() if x is not None and k != "env_kwargs"}
    written = {"env": source} if is_name else {"wrapper": None}
    factory = open_env(
        written, None if is_name else source, values, settings.version, wrappers if is_name else ()
    )
    spaces = [(describe_inputs(x.spec), x.spec.actions) for x in (training, factory)]
    if spaces[0] != spaces[1]:
        raise InputError(
            f"eval_env has other spaces than env. It is {factory.describe()}; and env is "
            f"{training.describe()}."
        )
    return factory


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
