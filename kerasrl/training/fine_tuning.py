"""What a run takes from the policy that `init_from` names, beside its weights."""

from typing import TYPE_CHECKING, Any

from kerasrl.config.files import read_table
from kerasrl.config.layers import Layer
from kerasrl.errors import InputError
from kerasrl.policy.files import load_file
from kerasrl.policy.metadata import read_info
from kerasrl.policy.model_file import ModelFile

if TYPE_CHECKING:
    import keras

# The settings that decide a network's weights, or what they mean.
NETWORK_SETTINGS = [
    "network",
    "torso",
    "padding",
    "hidden",
    "activation",
    "layer_norm",
    "input_scaling",
    "freeze",
    "use_lstm",
    "lstm_size",
    "shared_torso",
    "head",
    "nb_atoms",
    "vmin",
    "vmax",
    "dueling",
    "shared_streams",
    "num_critics",
    "normalize_observations",
    "normalize_rewards",
    "obs_type",
    "screen_size",
    "frame_stack",
    "action_masks",
    "full_action_space",
    "frame_skip",
]
_BEFORE_THEY_EXISTED = {
    "normalize_observations": False,
    "normalize_rewards": False,
    "activation": "relu",
    "shared_torso": True,
}


def info_of(source: Any) -> dict[str, Any]:
    """Returns the source's `policy.json`, with its network's settings under `network`."""
    if not isinstance(source, ModelFile):
        if not hasattr(source, "info"):
            raise InputError("init_from must be a run's folder, a .keras file or a Policy.")
        return {"network": _BEFORE_THEY_EXISTED} | dict(source.info)
    info = read_info(source.path, source)
    if "network" not in info:  # release 0.1.0 has them only in the run's folder
        args = source.path.with_name("args.json")
        info["network"] = _BEFORE_THEY_EXISTED | (read_table(args) if args.is_file() else {})
    return info


def inherited_settings(info: dict[str, Any]) -> Layer:
    return {
        name: info["network"][name]
        for name in NETWORK_SETTINGS
        if info["network"].get(name) is not None
    }


def model_of(source: Any) -> "keras.Model":
    return (load_file(source) if isinstance(source, ModelFile) else source).model


def torso_maker(source: Any) -> Any:
    """Returns a function that copies the user's torso out of the source."""

    def make() -> "keras.Model":
        from kerasrl.networks.transfer import own_torso_of

        return own_torso_of(model_of(source))

    return make
