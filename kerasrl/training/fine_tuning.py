"""What a run takes from the policy that `init_from` names, beside its weights."""

from typing import TYPE_CHECKING, Any

from kerasrl.actions import actions_to_json
from kerasrl.config.files import read_table
from kerasrl.config.layers import Layer
from kerasrl.config.versions import BEFORE_THEY_EXISTED
from kerasrl.errors import InputError
from kerasrl.policy.files import load_file
from kerasrl.policy.metadata import describe_inputs, inputs_of, read_info
from kerasrl.policy.model_file import ModelFile
from kerasrl.specs import MASK

if TYPE_CHECKING:
    import keras

    from kerasrl.envs.factory import EnvFactory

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
    "tail_atoms",
    "dueling",
    "shared_streams",
    "num_critics",
    "normalize_observations",
    "keep_torso_scaling",
    "normalize_rewards",
    "obs_type",
    "screen_size",
    "frame_stack",
    "action_masks",
    "full_action_space",
    "frame_skip",
]


def info_of(source: Any) -> dict[str, Any]:
    """Returns the source's `policy.json`, with its network's settings under `network`."""
    if not isinstance(source, ModelFile):
        if not hasattr(source, "info"):
            raise InputError("init_from must be a run's folder, a .keras file or a Policy.")
        return {"network": {}} | dict(source.info)
    info = read_info(source.path, source)
    if "network" not in info:  # release 0.1.0 has them only in the run's folder
        args = source.path.with_name("args.json")
        info["network"] = read_table(args) if args.is_file() else {}
    return info


def inherited_settings(info: dict[str, Any]) -> Layer:
    stored = BEFORE_THEY_EXISTED | info["network"]
    inherited = {name: stored[name] for name in NETWORK_SETTINGS if stored.get(name) is not None}
    order = [name for name in inputs_of(info) if name != MASK]
    return inherited | ({"input_order": order} if len(order) > 1 else {})


def require_same_meaning(info: dict[str, Any], factory: "EnvFactory") -> None:
    """Refuses spaces that would fit the source's weights, and yet mean something else."""
    theirs, ours = inputs_of(info), describe_inputs(factory.spec)
    for name in sorted((theirs.keys() | ours.keys()) - {MASK}):
        then, now = (_meaning(x[name]) if name in x else {} for x in (theirs, ours))
        if not (then and now) or any(then[key] != now[key] for key in then):
            raise InputError(
                f"--init-from has other observations: its {name} is {then or 'missing'}, and this "
                f"environment's is {now or 'missing'}. Use the same observations."
            )
    actions = factory.spec.actions
    is_as_wide = len(info["action_meanings"]) == actions.n
    if is_as_wide and info.get("actions", actions_to_json(actions)) != actions_to_json(actions):
        raise InputError(
            f"--init-from has other actions, {info['actions']}, which its last layers would take "
            f"for this environment's {actions_to_json(actions)}. Give them the same space, as with "
            "gymnasium.wrappers.TransformAction."
        )


def _meaning(about: dict[str, Any]) -> dict[str, Any]:
    """Floats of any width mean the same."""
    kind = "float" if about["dtype"].startswith("float") else about["dtype"]
    return {key: x for key, x in about.items() if key != "dtype"} | {"type": kind}


def model_of(source: Any, network: "keras.Model | None" = None) -> "keras.Model":
    return (load_file(source, network) if isinstance(source, ModelFile) else source).model


def torso_maker(source: Any) -> Any:
    """Returns a function that copies the user's torso out of the source."""

    def make() -> "keras.Model":
        from kerasrl.networks.transfer import own_torso_of

        return own_torso_of(model_of(source))

    return make
