"""The settings that say which environment is played, and under which protocol."""

import dataclasses

from kerasrl.settings.fields import Need, group

setting = group("Environment")

ATARI = Need("an Atari game given by name", lambda config: config.obs_type is not None)
PIXELS = Need("an Atari game's pixels", lambda config: config.obs_type == "pixels")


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
        needs=ATARI,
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
