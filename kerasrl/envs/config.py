"""The settings that say which environment is played, and under which protocol."""

import dataclasses

from kerasrl.envs.levels import NUM_LEVELS
from kerasrl.settings.fields import Need, group
from kerasrl.settings.versions import DEFAULT_EPISODE_STEPS, SETTINGS_VERSION

setting = group("Environment")

ATARI = Need("an Atari game given by name", lambda config: config.obs_type is not None)
PIXELS = Need("an Atari game's pixels", lambda config: config.obs_type == "pixels")
LEVELS = Need("--levels", lambda config: config.obs_type is not None and config.levels)
NO_LEVELS = Need(
    "an Atari game given by name, without --levels", lambda c: c.obs_type and not c.levels
)


@dataclasses.dataclass(kw_only=True)
class EnvConfig:
    settings_version: int = SETTINGS_VERSION

    env: str = setting(
        "Pong", "An Atari game in any usual spelling, a ROM file, or a Gymnasium id."
    )
    obs_type: str | None = setting(
        None,
        "What an Atari agent sees. Default: ram if the name has -ram, else pixels.",
        choices=("pixels", "ram"),
        needs=ATARI,
    )
    sticky_actions: float | None = setting(
        None,
        "Chance that a frame repeats the last action. Default: 0.25 for -v0 and -v5 names, else 0.",
        minimum=0,
        maximum=1,
        bare=0.25,
        needs=NO_LEVELS,
    )
    levels: bool = setting(
        False,
        "Draw each game's sticky-action probability from a set of training levels, and evaluate "
        "on held-out levels too.",
        needs=ATARI,
    )
    num_train_seeds: int = setting(
        50,
        f"How many of the {NUM_LEVELS:,} levels are for training.",
        minimum=1,
        maximum=NUM_LEVELS - 1,
        needs=LEVELS,
    )
    level_seed: int | None = setting(
        None, "Decides which levels those are. Default: the seed.", minimum=0, needs=LEVELS
    )
    screen_size: int = setting(
        84, "Side of the grey frame, in pixels.", minimum=8, maximum=210, needs=PIXELS
    )
    frame_stack: int | None = setting(
        None,
        "Frames in an observation. Default: 4 for Atari pixels, else 1.",
        minimum=1,
        maximum=64,
    )
    noop_max: int = setting(
        30, "Most idle frames at the start of a game.", minimum=0, maximum=1000, needs=ATARI
    )
    fire_reset: bool = setting(
        True, "A game's first step presses FIRE, if it has the button.", needs=ATARI
    )
    max_episode_steps: int | None = setting(
        None,
        "An episode is cut off here. It takes the place of Gymnasium's TimeLimit. Default: that "
        f"limit, and at most {DEFAULT_EPISODE_STEPS:_}.",
        minimum=1,
        maximum=500_000_000,
    )

    @property
    def episode_limit(self) -> int:
        return self.max_episode_steps or DEFAULT_EPISODE_STEPS
