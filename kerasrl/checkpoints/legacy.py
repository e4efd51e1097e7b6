"""Turns the state in a checkpoint of an earlier format into today's."""

from kerasrl.state import State


def upgraded_state(state: State) -> State:
    """Formats 1 and 2 have no scaler. In format 2 each agent kept running statistics of its own."""
    if "scaler" not in state:
        owners = [state, *(part for part in state.values() if isinstance(part, dict))]
        kept = [owner["normalizer"] for owner in owners if "normalizer" in owner]
        state["scaler"] = {"unit": next((x["scale"] for x in kept if "scale" in x), 1.0)}
    return state
