"""Losses of actor-critics, one value a sample."""

import tensorflow as tf

from kerasrl.losses.value import of_actions


def log_probabilities(logits: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """[B, A], [B] -> [B]."""
    return of_actions(tf.nn.log_softmax(logits), actions)


def entropy(logits: tf.Tensor) -> tf.Tensor:
    """[B, A] -> [B]."""
    return -tf.reduce_sum(tf.nn.softmax(logits) * tf.nn.log_softmax(logits), axis=1)


def policy_gradient(log_probs: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
    """[B], [B] -> [B]."""
    return -log_probs * tf.stop_gradient(advantages)


def clipped_surrogate(log_ratios: tf.Tensor, advantages: tf.Tensor, clip: tf.Tensor) -> tf.Tensor:
    """PPO's objective, negated (Schulman et al., 2017): [B], [B], [] -> [B]."""
    ratios, advantages = tf.exp(log_ratios), tf.stop_gradient(advantages)
    clipped = tf.clip_by_value(ratios, 1 - clip, 1 + clip)
    return -tf.minimum(ratios * advantages, clipped * advantages)


def approximate_kl(log_ratios: tf.Tensor) -> tf.Tensor:
    """An estimate of KL(old || new) that is unbiased and never negative: [B] -> [B]."""
    return tf.math.expm1(log_ratios) - log_ratios
