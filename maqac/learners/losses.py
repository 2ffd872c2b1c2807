"""Losses as functions of arrays. Shapes: C critics, B batch, V values (1 for a team, or A)."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

_HISTOGRAM_SPREAD = 0.75  # in bins, as in Farebrother et al. (2024), "Stop Regressing"


def masked_mean(x: Array, mask: Array) -> Array:
    """The mean of x where mask holds, or 0 if it holds nowhere."""
    chex.assert_equal_shape([x, mask])
    return jnp.where(mask, x, 0).sum() / jnp.maximum(mask.sum(), 1)


def perturbed(action: Array, noise: Array) -> Array:
    """clip(action + noise, -1, 1)."""
    chex.assert_equal_shape([action, noise])
    return jnp.clip(action + noise, -1, 1)


def cautious(q: Array, pessimism: Array | float, judged_by: Array | None = None) -> Array:
    """pessimism * min_c Q_c + (1 - pessimism) * mean_c Q_c, for q [C, ...].

    For twins, a pessimism of -1 gives the higher. With `judged_by` [C, ...], the lower critic is
    the one for which that is lower.
    """
    if len(q) == 1:
        return q[0]
    lower = q.min(axis=0)
    if judged_by is not None:
        lower = jnp.take_along_axis(q, judged_by.argmin(axis=0)[None], axis=0)[0]
    return pessimism * lower + (1 - pessimism) * q.mean(axis=0)


def td_target(reward: Array, discount: Array, next_value: Array) -> Array:
    """y = reward + discount * V', all [B, V]. Where discount is 0, V' may be anything."""
    chex.assert_equal_shape([reward, discount, next_value])
    return reward + jnp.where(discount > 0, discount * next_value, 0)


def squared_error(q: Array, target: Array, mask: Array) -> Array:
    """L = sum_c mean (Q_c - y)^2, for q [C, B, V] and the target y [B, V]."""
    chex.assert_equal_shape([q[0], target, mask])
    # Masked before squaring: a NaN target would otherwise reach the gradient as 0 * NaN.
    error = jnp.where(mask, q - target, 0)
    return masked_mean((error**2).sum(axis=0), mask)


def histogram_loss(logit: Array, values: Array, target: Array, mask: Array) -> Array:
    """L = sum_c mean KL(p || softmax(logit_c)), for logit [C, B, V, K] and the target y [B, V].

    p is a normal curve about y, sampled at the evenly spaced `values` [K], so its mean is y unless
    that is near their ends. Unlike a squared error's, the gradient is bounded however far off y is.
    """
    chex.assert_equal_shape([logit[0, ..., 0], target, mask])
    target = jnp.clip(jnp.where(mask, target, 0), values[0], values[-1])
    distance = (values - target[..., None]) / (_HISTOGRAM_SPREAD * (values[1] - values[0]))
    log_p = jax.nn.log_softmax(-0.5 * distance**2)
    divergence = (jnp.exp(log_p) * (log_p - jax.nn.log_softmax(logit))).sum(axis=(0, -1))
    return masked_mean(divergence, mask)


def temperature_loss(log_alpha: Array, entropy: Array, target_entropy: Array) -> Array:
    """L = log_alpha * (entropy - target): alpha falls while the entropy is above its target."""
    return log_alpha * (entropy - target_entropy)


def clipped_surrogate(
    log_ratio: Array, advantage: Array, clip: Array | float, mask: Array
) -> Array:
    """L = -mean min(r * advantage, clip(r, 1 - clip, 1 + clip) * advantage), r = e^log_ratio."""
    chex.assert_equal_shape([log_ratio, advantage, mask])
    ratio = jnp.exp(jnp.minimum(log_ratio, 20))  # which cannot overflow
    clipped = jnp.clip(ratio, 1 - clip, 1 + clip)
    return -masked_mean(jnp.minimum(ratio * advantage, clipped * advantage), mask)


def cloning_loss(mean: Array, sigma: Array, action: Array, mask: Array) -> tuple[Array, Array]:
    """L = mean e^2 + sigma^2 (log sigma + e^2 / (2 sigma^2)), e = mean - action; and mean e^2.

    The second term fits sigma to the error's size. Its e and its leading sigma^2 are constants,
    so the mean gets plain least squares, and a small sigma gives no large gradient.
    """
    chex.assert_equal_shape([mean, sigma, action, mask])
    square = jnp.where(mask, mean - action, 0) ** 2
    fixed = jax.lax.stop_gradient
    spread = fixed(sigma**2) * jnp.log(sigma) + 0.5 * fixed(square) * (fixed(sigma) / sigma) ** 2
    return masked_mean(square + spread, mask), masked_mean(square, mask)


def cross_entropy(logit: Array, action: Array, legal: Array, active: Array) -> Array:
    """L = -mean log p(action), p = softmax over `legal`, for active agents that chose legally."""
    chex.assert_equal_shape([logit, legal])
    chosen = jax.nn.one_hot(action, logit.shape[-1], dtype=bool) & legal
    log_prob = jax.nn.log_softmax(jnp.where(legal, logit, -1e30))
    return -masked_mean(jnp.where(chosen, log_prob, 0).sum(axis=-1), active & chosen.any(axis=-1))
