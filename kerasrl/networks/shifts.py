"""Random shifts of training images (Kostrikov et al., 2021)."""

import tensorflow as tf


def shifted(images: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
    """Moves each of `[B, height, width, channels]` down and right by its `[B, 2]` offsets.

    The edge's pixels fill the gap.
    """
    for axis in (1, 2):
        side = images.shape[axis]
        sources = tf.clip_by_value(tf.range(side) - offsets[:, axis - 1, None], 0, side - 1)
        images = tf.gather(images, sources, axis=axis, batch_dims=1)
    return images


def draw_offsets(count: int, reach: int, seed: tf.Tensor) -> tf.Tensor:
    """Returns `[count, 2]` whole numbers from `-reach` to `reach`. `seed` is two integers."""
    own_seed = tf.random.fold_in(seed, 0)  # noisy layers draw from `seed` itself
    return tf.random.stateless_uniform([count, 2], own_seed, -reach, reach + 1, tf.int32)
