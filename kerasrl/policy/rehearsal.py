"""Saving, loading and exporting a user's network before training, when failure costs nothing."""

import tempfile
from pathlib import Path

import numpy as np

from kerasrl.errors import InputError, reason_of, warn
from kerasrl.policy.files import load
from kerasrl.policy.inputs import split_observation
from kerasrl.policy.metadata import inputs_of
from kerasrl.policy.policy import Policy
from kerasrl.specs import state_name

_HOW_TO_MEND = (
    "Use built-in layers, such as Rescaling in place of a Lambda, or a layer that has a "
    "get_config() and is registered with keras.saving.register_keras_serializable."
)


def check_saving(policy: Policy, observations: np.ndarray, *, will_be_saved: bool) -> None:
    """Refuses a network that would end its run unsaved, and warns of one that would not load."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "untrained.keras")
        try:
            policy.save(file)
            if will_be_saved:
                policy.export(Path(folder, "export"))
        except OSError:
            raise
        except Exception as error:
            problem = f"Keras cannot save this network ({reason_of(error)}). {_HOW_TO_MEND}"
            if will_be_saved:
                raise InputError(f"{problem} Or train without a save_dir.") from error
            warn(problem)
            return
        if failure := _why_loading_fails(policy, file, observations):
            warn(
                f"Once this network is saved, {failure}. It trains and exports all the same. "
                + _HOW_TO_MEND
            )


def _why_loading_fails(policy: Policy, file: Path, observations: np.ndarray) -> str | None:
    inputs = split_observation(inputs_of(policy.info), observations, None)
    if size := policy.info["state_size"]:
        inputs[state_name(inputs)] = np.zeros((len(observations), size), np.float32)
    try:
        loaded = load(file).model(inputs, training=False)
    except Exception:  # noqa: BLE001 - the layers are the user's
        return "kerasrl.load, evaluate and record will refuse it"
    first, second = (policy.model(inputs, training=False) for _ in range(2))
    for name in first.keys() - {"action"}:
        is_repeatable = np.array_equal(first[name], second[name])
        if is_repeatable and not np.allclose(loaded[name], first[name], rtol=1e-3, atol=1e-5):
            return "it loads as a network that gives other outputs"
    return None
