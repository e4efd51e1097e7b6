"""Print the settings reference: python docs/make_settings.py > docs/settings.md."""

import dataclasses

import numpy as np

from kerasrl import Dataset
from kerasrl.agents import AGENTS
from kerasrl.cli.flags import show_default
from kerasrl.config.settings import settings_of
from kerasrl.envs.lookup import open_env
from kerasrl.training.experiment import resolve

INTRODUCTION = """\
# Settings

<!-- Written by make_settings.py from the settings classes. Do not edit. -->

One setting has one name: `--replay-buffer-size` or `--replay_buffer_size` as a flag, and
`replay_buffer_size` in TOML and Python. Switches are `--x` and `--no-x`. Counts may be written
`1e6` or `1_000_000`. Flags beat the config file, which beats the defaults.

The defaults below are those without a preset: on an Atari game's pixels, and on a task of your own
with a vector of observations and 100,000 steps. Some of the latter
[follow from the task](your-own-task.md#the-defaults), and DQN has
[others from RAM](atari.md#the-default-recipes). `--help` has the values that a preset starts from.

A flag that would have no effect is refused. The same setting in a config file is only reported,
since one file may serve several variants. A config file is TOML or a run's `args.json`, in UTF-8
or UTF-16, of at most 1 MB. Settings marked ↻ may change when a run is resumed.

In a config file, a table such as `[when.head.quantile]` holds settings that apply only when that
setting ends up with that value, whether from a flag, the file, its default or another setting:
`--nb-atoms 1` makes the head scalar.

A *step* is one decision in one environment, 4 frames on Atari. Every budget and period counts
steps summed over all environments. A run ends at the first whole batch of steps, or rollout, that
reaches `num_steps`.

## Schedules

A moment is a step or a percentage of the run. A flag can also hold any of the TOML forms.

| schedule | written |
|---|---|
| constant | `lr = 1e-4` |
| piecewise linear | `--exploration 0:1,10%:0.05` or `exploration = [[0, 1], ["10%", 0.05]]` |
| linear | `lr = { kind = "linear", start = 1e-3, end = 0, duration = "100%" }` |
| exponential | `lr = { kind = "exponential", start = 1, end = 0.1, time_constant = 8e6 }` |

An exponential schedule may also have a `delay`, until which it stays at `start`.
"""


OF_THE_MACHINE = ("threads", "threads_per_op", "mixed_precision")


def one_row_of(env):
    return Dataset(np.zeros((1, *open_env({"env": env}).spec.frame_shape)), [0], [0], [True])


def defaults_of(agent, env):
    """Returns each setting's default on this environment, as text."""
    given = {"offline": one_row_of(env)} if agent in ("bc", "iql") else {}
    settings = resolve(AGENTS[agent].request(env, None, given)).settings
    declared = settings_of(type(settings))
    as_declared = {"env", "offline", "level_seed", *OF_THE_MACHINE, settings.cores_setting}
    unused = (declared[name] for name in settings.unmet_needs())
    as_declared |= {x.name for x in unused if x.otherwise is not None and not callable(x.default)}
    return {
        name: show_default(x if name in as_declared else dataclasses.replace(x, default=value))
        for (name, x), value in zip(declared.items(), settings.values().values(), strict=True)
    }


def row(name, by_agent, atari, own_task):
    """One setting, with what differs between the agents that have it."""

    def each(texts):
        agents_by_text = {}
        for agent, text in texts.items():
            agents_by_text.setdefault(text, []).append(agent)
        if len(agents_by_text) == 1:
            return next(iter(agents_by_text))
        parts = (
            f"{', '.join(agents)}: {text or 'see right'}" for text, agents in agents_by_text.items()
        )
        return "<br>".join(parts)

    def meaning(setting):
        choices = f" One of {', '.join(setting.choices)}." if setting.choices else ""
        needs = f" Needs {setting.needs.what}." if setting.needs else ""
        return setting.help + choices + needs + (" ↻" if setting.may_change else "")

    agents = "all" if len(by_agent) == len(AGENTS) else ", ".join(by_agent)
    aliases = {}
    for agent, setting in by_agent.items():
        for alias in setting.aliases:
            aliases.setdefault(alias, []).append(agent)
    names = f"`{name}`" + "".join(
        f"<br>or `{alias}`" + (f" ({', '.join(users)})" if len(users) < len(by_agent) else "")
        for alias, users in aliases.items()
    )
    defaults = [
        each({agent: column[agent][name] for agent in by_agent if agent in column})
        for column in (atari, own_task)
    ]
    meanings = each({agent: meaning(setting) for agent, setting in by_agent.items()})
    return f"| {names} | {agents} | {' | '.join(defaults)} | {meanings} |"


def page():
    groups = {}
    for agent in AGENTS:
        for name, setting in settings_of(AGENTS[agent].settings_type).items():
            groups.setdefault(setting.group, {}).setdefault(name, {})[agent] = setting
    discrete = [name for name, x in AGENTS.items() if "discrete" in x.settings_type.action_kinds]
    atari = {agent: defaults_of(agent, "Pong") for agent in discrete}
    own_task = {
        x: defaults_of(x, "CartPole-v1" if x in discrete else "Pendulum-v1") for x in AGENTS
    }
    lines = [INTRODUCTION]
    for title, settings in groups.items():
        lines += [
            f"## {title}",
            "",
            "| setting | agents | on Atari | on your own task | meaning |",
            "|---|---|---|---|---|",
        ]
        lines += [
            *(row(name, by_agent, atari, own_task) for name, by_agent in settings.items()),
            "",
        ]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page(), end="")
