"""Checks what an environment returns, and turns it into the arrays of its spec."""

import functools
import math
import operator
from typing import Any

import numpy as np

from kerasrl.actions import MultiDiscreteActions
from kerasrl.envs.factory import Env
from kerasrl.errors import InputError, TrainingError
from kerasrl.specs import MASK, EnvSpec, cast_without_loss


def read_frame(spec: EnvSpec, env: Env, observation: Any, info: Any, ended: bool) -> np.ndarray:
    if not spec.fields:
        return _checked(observation, spec)
    record = np.empty((), spec.dtype)
    for name, field in spec.fields:
        try:
            part = functools.reduce(operator.getitem, field.path, observation)
        except (LookupError, TypeError):
            raise TrainingError(
                f"The environment returned an observation that has no {_place(field)}, unlike its "
                "observation space."
            ) from None
        if name == MASK:
            record[name] = _checked_mask(
                part if field.path else _mask_of(env, info, ended), spec, ended
            )
        else:
            record[name] = _checked(part, field)
    return record


def read_reward(returned: Any) -> float:
    """Takes any one number, even inside an array or a list."""
    try:
        reward = returned if type(returned) is float else float(np.asarray(returned).item())
    except (TypeError, ValueError):
        raise TrainingError(
            f"The environment returned the reward {returned!r:.80}, which is not one number."
        ) from None
    if not math.isfinite(reward):
        raise TrainingError(f"The environment returned the non-finite reward {reward}.")
    return reward


def _place(field: EnvSpec) -> str:
    return "".join(f"[{key!r}]" for key in field.path)


def _checked(observation: Any, spec: EnvSpec) -> np.ndarray:
    try:
        frame = np.asarray(observation)
    except ValueError:  # its rows differ in length
        frame = np.asarray(observation, object)
    if frame.shape != spec.frame_shape or frame.dtype.kind not in "biuf":
        raise TrainingError(
            f"The environment returned an observation{_place(spec)} of shape {frame.shape} and "
            f"type {frame.dtype}, but its observation space has shape {spec.frame_shape}."
        )
    if frame.dtype.kind == "f" and not np.isfinite(frame).all():
        raise TrainingError(
            f"The environment returned a non-finite (NaN or inf) observation{_place(spec)}."
        )
    if (cast := cast_without_loss(frame, spec.dtype)) is None:
        raise TrainingError(
            f"The environment returned {frame.dtype} values from {frame.min():g} to "
            f"{frame.max():g}, which the {spec.dtype} of its observation space cannot hold. "
            "Correct the space's dtype, or the observations."
        )
    if spec.states and int(cast) not in spec.states:
        raise TrainingError(f"The environment returned the state {frame}, outside its space.")
    return cast


def _mask_of(env: Env, info: Any, ended: bool) -> Any:
    """Returns the mask of the method `action_masks`, else of `info`."""
    if env.has_wrapper_attr("action_masks"):
        return env.get_wrapper_attr("action_masks")()
    if isinstance(info, dict) and MASK in info:
        return info[MASK]
    if ended:
        return None
    raise InputError(
        "--action-masks: the environment has no action_masks() method, no action_mask key in its "
        "observation, and none in the info of each reset and step."
    )


def _checked_mask(given: Any, spec: EnvSpec, ended: bool) -> np.ndarray:
    """Returns the mask as one row. Where an episode has ended, it may be missing or empty."""
    actions = spec.actions
    if given is None and ended:
        return np.ones(actions.n, bool)
    is_by_branch = isinstance(given, list | tuple) and len(given) and np.ndim(given[0])
    mask = np.concatenate(given, axis=None) if is_by_branch else np.ravel(given)
    if mask.size != actions.n or mask.dtype.kind not in "biuf" or ((mask != 0) & (mask != 1)).any():
        raise TrainingError(
            f"The environment's action mask must be {actions.n} values, each 0 or 1, not "
            f"{given!r:.80}."
        )
    mask = mask.astype(bool)
    for branch in actions.branches if isinstance(actions, MultiDiscreteActions) else [slice(None)]:
        if not mask[branch].any():
            if not ended:
                raise TrainingError(
                    "The environment's action mask allows no action, and the episode goes on."
                )
            mask[branch] = True
    return mask
