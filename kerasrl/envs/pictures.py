"""What an environment renders, as the RGB bytes that a film needs."""

from typing import Any

import numpy as np

_CHANNELS = (1, 3, 4)


def as_rgb(rendered: Any) -> np.ndarray:
    """Returns `uint8 [height, width, 3]`.

    It takes grey, RGB and RGBA, with channels first or last, as bytes, booleans, or floats that
    reach to 1 or to 255.
    """
    picture = np.asarray(rendered)
    if picture.ndim == 2:
        picture = picture[..., None]
    elif picture.ndim == 3 and picture.shape[2] not in _CHANNELS:
        picture = np.moveaxis(picture, 0, 2)
    if picture.ndim != 3 or picture.shape[2] not in _CHANNELS or picture.dtype.kind not in "biuf":
        raise ValueError(f"render() gave {type(rendered).__name__} {np.shape(rendered)}, no image")
    picture = picture[..., :3]
    if picture.dtype != np.uint8:
        scale = 255 if picture.dtype.kind in "bf" and picture.max() <= 1 else 1
        picture = np.clip(np.round(picture * scale), 0, 255).astype(np.uint8)
    return np.broadcast_to(picture, (*picture.shape[:2], 3))
