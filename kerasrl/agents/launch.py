"""From the arguments of a `learn()` to its loop. Bad input is refused before TensorFlow loads."""

import importlib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from kerasrl.agents import config_type
from kerasrl.compute.devices import choose_device, device_name
from kerasrl.compute.startup import start_tensorflow, threads_in_use
from kerasrl.console import expendable_output, say
from kerasrl.envs.generic import Env
from kerasrl.envs.lookup import open_task
from kerasrl.envs.task import EnvSource, Task
from kerasrl.errors import InputError, warn
from kerasrl.runs.config import RunConfig
from kerasrl.runs.progress import Callback, Progress, StoppingCriterion
from kerasrl.runs.run import Run
from kerasrl.settings.fields import settings_of
from kerasrl.settings.files import read_config, with_fitting_edition
from kerasrl.settings.layers import (
    ConfigFile,
    read_layer,
    read_with_variants,
    refuse_unused,
    unmet_needs,
)

if TYPE_CHECKING:
    import keras

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | None


@expendable_output()
def launch(
    agent: str,
    env: EnvSource | None,
    config: ConfigSource,
    settings: Mapping[str, Any],
    *,
    network: "keras.Model | None" = None,
    optimizer: "keras.optimizers.Optimizer | None" = None,
    callbacks: Iterable[Callback] | None = None,
    stopping_criterion: StoppingCriterion | None = None,
) -> Progress:
    hooks = [callbacks] if callable(callbacks) else list(callbacks or ())
    if not all(map(callable, hooks)) or (stopping_criterion and not callable(stopping_criterion)):
        raise InputError("callbacks and stopping_criterion must be functions of one Progress.")
    if optimizer is not None and not hasattr(config_type(agent), "own_optimizer"):
        raise InputError(f"optimizer= is for dqn. {agent} takes its optimizer's settings instead.")
    own = {"own_network": network is not None} | ({"own_optimizer": True} if optimizer else {})

    def open_run(edition: ConfigSource, version: int) -> Run:
        resolved, task = resolve(agent, env, edition, settings, settings_version=version, **own)
        resolved.memory(task).require()
        return Run(resolved, task, hooks, stopping_criterion)

    with with_fitting_edition(agent, config, open_run) as run:
        resolved = run.config
        start_tensorflow(resolved.threads, resolved.threads_per_op)
        choose_device(resolved.device)
        resolved.fit_to_device(device_name())
        if settings.get("threads") and threads_in_use() != resolved.threads:
            warn("TensorFlow is running already, so threads applies to the emulator only.")
        from kerasrl.compute.graphs import xla_allowed
        from kerasrl.compute.optimizers import optimizer_config

        run.own_torso = network
        if optimizer is not None:
            described = optimizer_config(optimizer, own_rate=resolved.lr is None)  # type: ignore[attr-defined]
            run.own_optimizer = {"class": type(optimizer).__name__, **described}
        loop = importlib.import_module(f"kerasrl.agents.{agent}.loop")
        with xla_allowed(resolved.xla):
            loop.train(resolved, run, network, **({"optimizer": optimizer} if optimizer else {}))
    return run.progress


def resolve(
    agent: str,
    env: EnvSource | None,
    config: ConfigSource,
    settings: Mapping[str, Any],
    **own: Any,
) -> tuple[RunConfig, Task]:
    """As `settle`, but a setting that would have no effect is refused."""
    kind = config_type(agent)
    if isinstance(env, str | os.PathLike):
        settings, env = {**settings, "env": env}, None
    given = read_layer(kind, settings)
    resolved, task, from_file = settle(kind, env, read_config_file(agent, config), given, **own)
    refuse_unused(resolved, given)
    # A file may serve many environments and variants, so it is not refused for what goes unused.
    defaults = settings_of(kind)
    unused = [
        f"{name} (needs {what})"
        for name, what in unmet_needs(resolved).items()
        if from_file.get(name) not in (None, defaults[name].default)
    ]
    if unused and not resolved.quiet:
        say(f"Not used from the config: {', '.join(unused)}")
    return resolved, task


def settle(
    kind: type[RunConfig],
    env: Env | Callable[[], Env] | None,
    file: ConfigFile,
    given: dict[str, Any],
    **own: Any,
) -> tuple[RunConfig, Task, dict[str, Any]]:
    """Returns the settings settled against the environment, the task, and the file's layer.

    A file's variants depend on resolved values, which depend on the variants. So settling is
    repeated until the two agree, which is nearly always at once.
    """
    layers = [file.layer_as_written(kind, given)]
    while True:
        config = layered(kind, layers[-1], given, **own)
        spellings = {"env": config.env} if env is None else {}
        task = open_task(config, env)
        config.settle(task, given)
        layer = _layer_as_resolved(file, vars(config), spellings)
        if layer == layers[-1] or config.settings_version == 1:
            return config, task, layers[-1]
        if layer in layers:
            raise InputError("A [when] table of the config undoes its own condition. Remove it.")
        layers.append(layer)


def _layer_as_resolved(
    file: ConfigFile, values: Mapping[str, Any], spellings: Mapping[str, Any]
) -> dict[str, Any]:
    return file.layer(lambda name, value: value in (values[name], spellings.get(name)))


def layered(
    kind: type[RunConfig], from_file: dict[str, Any], given: dict[str, Any], **own: Any
) -> RunConfig:
    """`given`, over what another run hands down, over `from_file`, over the agent's defaults."""
    inherited = read_layer(kind, kind(**(from_file | given)).inherited())
    return kind(**(from_file | inherited | given), **own)


def read_config_file(agent: str, config: ConfigSource) -> ConfigFile:
    if config is None:
        return ConfigFile({}, [])
    if not isinstance(config, str | os.PathLike | Mapping):
        raise InputError("config must be a preset's name, the path of a file, or a dict.")
    written = dict(config if isinstance(config, Mapping) else read_config(agent, config))
    where = "config" if isinstance(config, Mapping) else os.fspath(config)
    for key in [key for key in written if str(key).lower() == "agent"]:
        if (meant_for := str(written.pop(key)).lower()) != agent:
            raise InputError(f"{where} is for the agent {meant_for}, not {agent}.")
    try:
        return read_with_variants(config_type(agent), written)
    except InputError as error:
        raise InputError(f"In {where}: {error}") from None
