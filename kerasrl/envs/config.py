"""The settings that say which environment is played, and under which protocol."""

import dataclasses

from kerasrl.envs.levels import NUM_LEVELS
from kerasrl.settings.fields import Need, group

setting = group("Environment")

ATARI = Need("an Atari game given by name", lambda config: config.obs_type is not None)
PIXELS = Need("an Atari game's pixels", lambda config: config.obs_type == "pixels")
LEVELS = Need("--levels", lambda config: config.obs_type is not None and config.levels)
NO_LEVELS = Need(
    "an Atari game given by name, without --levels", lambda c: c.obs_type and not c.levels
)


@dataclasses.dataclass(kw_only=True)
class EnvConfig:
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
        True, "Press FIRE at the start of a game that has the button.", needs=ATARI
    )
    max_episode_steps: int = setting(
        27_000,
        "A game is cut off here, if the environment's own limit does not come first.",
        minimum=1,
        maximum=500_000_000,
    )
