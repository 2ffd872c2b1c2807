"""A running mean and variance."""

import jax
import jax.numpy as jnp
from flax.struct import PyTreeNode
from jax import Array

# A feature that was nearly constant so far must not reach the networks as a huge number.
_CLIP = 10.0
_EPSILON = 1e-8


class Moments(PyTreeNode):
    """The mean and variance of everything seen so far."""

    count: Array  # float32, since int32 would overflow in a long run
    mean: Array
    variance: Array

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "Moments":
        return cls(*(jnp.full(shape, value, jnp.float32) for value in (0, 0, 1)))

    def update(self, samples: Array, counts: Array) -> "Moments":
        """Merge in those `samples` [N, ...] for which `counts`, on their leading axes, holds."""
        counts = counts.reshape(counts.shape + (1,) * (samples.ndim - counts.ndim))
        added = counts.sum(axis=0, dtype=jnp.float32)
        count = self.count + added
        divisor = jnp.maximum(count, 1)
        samples = samples.astype(jnp.float32)
        mean = self.mean + jnp.where(counts, samples - self.mean, 0).sum(axis=0) / divisor
        spread = jnp.where(counts, samples - mean, 0) ** 2
        earlier = self.variance + (mean - self.mean) ** 2
        variance = (self.count * earlier + spread.sum(axis=0)) / divisor
        return Moments(count, mean, jnp.where(count > 0, variance, self.variance))

    def standardize(self, x: Array) -> Array:
        return jnp.clip((x - self.mean) * jax.lax.rsqrt(self.variance + _EPSILON), -_CLIP, _CLIP)
