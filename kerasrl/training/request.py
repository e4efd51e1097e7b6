"""Resolves what the user asked for to frozen settings. Nothing is written, or trained, here."""

import functools
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from kerasrl.checkpoints.dataset import require_apart, require_as_recorded, settings_of_data
from kerasrl.compute.devices import choose_device
from kerasrl.compute.startup import start_tensorflow
from kerasrl.config import stored as stored_settings
from kerasrl.config.addresses import remote_address
from kerasrl.config.environment import EnvSettings
from kerasrl.config.files import preset_named, presets_of, read_config
from kerasrl.config.layers import Layer, normalized_key, read_layer, read_with_variants, subset
from kerasrl.config.run import RunSettings, StorageSettings
from kerasrl.config.setting import flag
from kerasrl.config.settings import Settings, settings_of
from kerasrl.config.speed import DeviceSettings
from kerasrl.config.values import is_users_part
from kerasrl.config.versions import (
    BEFORE_THEY_EXISTED,
    FROM_PYTHON_KEY,
    PACE_KEY,
    SETTINGS_VERSION,
    are_stored_settings,
    version_of,
)
from kerasrl.errors import InputError
from kerasrl.imports import label_of, wrappers_of
from kerasrl.policy.metadata import describe_inputs
from kerasrl.policy.model_file import ModelFile
from kerasrl.redaction import first_hidden
from kerasrl.schedules import Pace
from kerasrl.training.fine_tuning import (
    info_of,
    inherited_settings,
    require_same_meaning,
    torso_maker,
)
from kerasrl.training.parts import import_object, with_part_settings

if TYPE_CHECKING:
    from kerasrl.envs.factory import EnvFactory, EnvSource
    from kerasrl.envs.workers import Workers


class Config(NamedTuple):
    """A config that has been read. A pipe, as of `--config <(...)`, can be read only once."""

    where: str  # for messages
    written: Layer
    preset: str | None


ConfigSource = Config | str | os.PathLike[str] | Mapping[str, Any] | None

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
        self.config = config if isinstance(config, Config) else _read_config(agent, config)
        where, written, self.preset = self.config
        arguments = {key: value for key, value in arguments.items() if value is not None}
        if env is not self._env:
            arguments["env"] = env
        optimizer = {"optimizer": arguments.pop("optimizer")} if "optimizer" in arguments else {}
        if optimizer and not settings_type.takes_optimizer:
            raise InputError(
                f"optimizer= is for dqn. {agent} takes its optimizer's settings instead."
            )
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
            experiment = self._resolve(layers[-1], stored or {}, step)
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
            self._require_remote(stored)
            if experiment.settings.num_steps < min(step, stored["num_steps"]):
                raise self._refusal([f"--num-steps (num_steps) is below the {step:,} done"])
        return experiment

    def _resolve(self, from_file: Layer, stored: Mapping[str, Any], step: int) -> Experiment:
        from kerasrl.envs.lookup import open_env  # it loads the emulator, which --help does without
        from kerasrl.envs.workers import Workers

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

        if stored or self._is_stored_config:
            resumed = subset(kind, BEFORE_THEY_EXISTED) | resumed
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
        if "env_kwargs" in written:  # a secret that was not stored is given again by itself
            below = (resumed | from_file | data).get("env_kwargs") or {}
            written["env_kwargs"] = (below if first_hidden(below) else {}) | written["env_kwargs"]
        env_settings, wrappers = subset(EnvSettings, written), self._objects.get("wrapper", ())
        env_factory = open_env(env_settings, self._env, defaults, version, wrappers, may_call)
        if processes := (resumed | written).get("env_workers"):
            env_factory.workers = Workers(processes, draft.env_timeout)
        resumed = _envs_handed_over(env_factory, kind, resumed | written) | resumed
        require_as_recorded(env_factory.settings, data)
        if stored:
            self._require_agreement(env_factory.settings, stored)

        objects = [name for name in self._parts if name == "optimizer"]
        if getattr(optimizer := self._parts.get("optimizer"), "use_ema", False):
            updates = round(1 / max(1 - optimizer.ema_momentum, 1e-9))  # type: ignore[union-attr]
            resumed.setdefault("average_updates", updates)
        settings = kind(
            **resumed | written | env_factory.settings.values(),
            spec=env_factory.spec,
            is_emulator=env_factory.is_emulator,
            can_copy_env=env_factory.can_copy,
            recipe="" if stored or self.preset or self._is_stored_config else env_factory.recipe,
            version=version,
            pace=_pace(stored, step, (resumed | written).get("num_steps")),
            given=self.given,
            from_file=from_file.keys() - self.given.keys() - resumed.keys(),
            from_python=[*objects, "env"] if env_factory.is_custom else objects,
        )
        eval_factory = env_factory
        if (eval_env := self._objects.get("eval_env", settings.checked().eval_env)) is not None:
            eval_factory = _open_eval_env(eval_env, env_factory, wrappers)
        source_policy = None if stored else source_policy
        if source_policy is not None:
            require_same_meaning(info_of(source_policy), env_factory)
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

    def _require_remote(self, stored: Mapping[str, Any]) -> None:
        """An address that only a run's files name is never written to, nor left to go stale."""
        names, storage = ("remote", "save_azure_container"), self.storage()
        for name in () if storage.was_set(*names) else filter(stored.get, names):
            raise InputError(
                f"The run in {storage.save_dir} has a remote copy. Add {flag(name)} {stored[name]} "
                "to keep it up to date, or --remote none to stop copying."
            )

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
            objects[name], arguments[name] = arguments[name], _description_of(arguments[name])
    if "wrapper" in arguments:
        objects["wrapper"], arguments["wrapper"] = wrappers_of(arguments["wrapper"])
    return objects


def _pace(stored: Mapping[str, Any], step: int, num_steps: int | None) -> Pace | None:
    """Returns how schedules go on in a run whose length has changed, now or earlier."""
    pace = Pace(*stored[PACE_KEY]) if stored.get(PACE_KEY) else None
    if not step or num_steps == stored["num_steps"]:
        return pace
    pace = pace or Pace(0, 0, stored["num_steps"])
    return Pace(step, pace.position_at(step, stored["num_steps"]), pace.length)


def _description_of(given: Any) -> str:
    """Returns what tells one `eval_env` from another in a report, such as `<CartPole-v1>`."""
    name = getattr(getattr(given, "spec", None), "id", None) or getattr(given, "__qualname__", None)
    return f"<{name or type(getattr(given, 'unwrapped', given)).__name__}>"


def _envs_handed_over(factory: "EnvFactory", kind: type[RunSettings], written: Layer) -> Layer:
    """Returns `num_envs` for the environments that the user has made, unless more are asked for."""
    wanted, given = written.get("num_envs"), factory.num_envs
    if factory.is_instance and kind.plays_in_workers and not wanted and given == 1:
        raise InputError(
            "This agent plays in worker processes, which can only have copies of an instance. "
            "Pass its class or a function that makes it, or ask for copies with num_envs."
        )
    if written.get("env_workers") or kind.plays_in_workers or (wanted or 0) > (given or 0):
        factory.allow_copies()
    return {"num_envs": given} if given and not (given == 1 and written.get("env_workers")) else {}


def _open_eval_env(source: "EnvSource", training: "EnvFactory", wrappers: Any) -> "EnvFactory":
    """Opens `eval_env` under the run's protocol. One that is named gets the run's wrappers too."""
    from kerasrl.envs.lookup import open_env

    settings, is_name = training.settings, isinstance(source, str)
    values = {k: x for k, x in settings.values().items() if x is not None and k != "env_kwargs"}
    values["input_order"] = tuple(training.spec.inputs)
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


def _read_config(agent: str, config: ConfigSource) -> Config:
    if not isinstance(config, str | os.PathLike | Mapping | None):
        raise InputError("config must be a preset's name, the path of a file, or a dict.")
    if isinstance(config, Mapping | None):
        where, written = "config", dict(config or {})
    else:
        where, written = os.fspath(config), read_config(agent, config)
    for key in [key for key in written if normalized_key(key) == "agent"]:
        if (meant_for := str(written.pop(key)).lower()) != agent.lower():
            raise InputError(f"{where} is for the agent {meant_for}, not {agent}.")
    return Config(where, written, preset_named(agent, config))


def _users_parts(settings_type: type, written: Mapping[str, Any]) -> dict[str, Any]:
    declared, parts = settings_of(settings_type), {}
    for name, value in {normalized_key(key): value for key, value in written.items()}.items():
        if name not in declared or not declared[name].part or value is None:
            continue
        if not isinstance(value, str):
            parts[name] = value
        elif is_users_part(value) or not declared[name].choices:
            _prepare_device(written)
            parts[name] = import_object(value.strip(), flag(name))
    return parts


def _prepare_device(written: Mapping[str, Any]) -> None:
    """Applies the device and the threads, before a module that builds layers fixes them."""
    spelled = {normalized_key(key): value for key, value in written.items()}
    settings = DeviceSettings(**read_layer(DeviceSettings, subset(DeviceSettings, spelled)))
    start_tensorflow(settings.threads)
    if settings.device == "cpu":
        choose_device("cpu")
