"""From the many spellings of an Atari game to its ROM and the protocol that the name implies."""

import dataclasses
import functools
import os
import re

import ale_py
import gymnasium as gym
from ale_py import roms

from kerasrl.errors import InputError

# These ROMs have no one-player mode, and loading one ends the process.
_TWO_PLAYER_ONLY = {"combat", "joust", "maze_craze", "warlords"}
_STICKY_BY_VERSION = {"0": 0.25, "4": 0.0, "5": 0.25}
_SPELLING = re.compile(
    r"(?:ale/)?(?P<game>.+?)(?P<ram>-ram)?(?:-?(?:noframeskip|deterministic))?(?:-v(?P<v>[045]))?"
)


@dataclasses.dataclass(frozen=True)
class GameName:
    rom: str
    ram: bool = False
    sticky_actions: float | None = None  # None if the name has no version, which would imply it


def title_of(rom: str) -> str:
    """Returns a ROM's name as in Gymnasium's ids: `ms_pacman` is `MsPacman`."""
    return rom.title().replace("_", "")


@functools.cache
def all_roms() -> list[str]:
    return [rom for rom in roms.get_all_rom_ids() if rom not in _TWO_PLAYER_ONLY]


def is_atari_id(name: str) -> bool:
    """Returns whether Gymnasium has registered `name` for ale-py's environment."""
    return name in gym.registry and str(gym.registry[name].entry_point).startswith("ale_py.")


def find_game(name: str) -> GameName | None:
    """Returns the game that `name` spells or holds as a ROM file, if there is one."""
    if name in gym.registry and not is_atari_id(name):
        return None
    match = _SPELLING.fullmatch(name.strip().lower())
    by_letters = {rom.replace("_", ""): rom for rom in all_roms()}
    if match and (rom := by_letters.get(re.sub(r"[-_ .*']", "", match["game"]))):
        return GameName(rom, bool(match["ram"]), _STICKY_BY_VERSION.get(match["v"]))
    name = os.path.expanduser(name)
    if os.path.isfile(name):
        found = ale_py.ALEInterface.isSupportedROM(name) if os.path.getsize(name) else None
        if found not in all_roms():
            raise InputError(
                f"{name} is not the ROM of a game that the emulator supports. "
                "Give a game's name, such as Pong: the ROMs are installed already."
            )
        return GameName(str(found))
    if name.lower().endswith((".bin", ".a26")):
        raise InputError(f"There is no ROM file {name}. A game's name, such as Pong, also works.")
    return None
