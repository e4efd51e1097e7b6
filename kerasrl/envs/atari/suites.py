"""Named lists of Atari games."""

from kerasrl.envs.atari.human_scores import reference_scores
from kerasrl.envs.atari.names import title_of

# The 26 games of Kaiser et al., 2020.
_ATARI_100K = """
alien amidar assault asterix bank_heist battle_zone boxing breakout chopper_command crazy_climber
demon_attack freeway frostbite gopher hero jamesbond kangaroo krull kung_fu_master ms_pacman pong
private_eye qbert road_runner seaquest up_n_down
"""


def games_of(name: object) -> list[str] | None:
    """Returns the games of the suite called `name`, or None if it names none."""
    suites = {"atari57": list(reference_scores()), "atari100k": _ATARI_100K.split()}
    roms = suites.get(str(name).strip().lower())
    return [title_of(rom) for rom in roms] if roms else None
