"""What a checkpoint is made of."""

from typing import Any, Protocol

State = dict[str, Any]
"""A tree of dicts and lists whose leaves are NumPy arrays, bytes or JSON values."""


class Stateful(Protocol):
    """A part of a run that can be saved and put back exactly."""

    def get_state(self) -> State:
        """The state. Large arrays are not copied, so use it before the part changes."""

    def set_state(self, state: State) -> None:
        """Take over a state, arrays included."""
