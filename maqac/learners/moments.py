"""A running mean and deviation that work alike in any units.

A square leaves float32's range above 1e19 and below 1e-19, so only ratios are ever squared, and no
constant is added to anything that has a unit.
"""

import jax.numpy as jnp
from flax.struct import PyTreeNode
from jax import Array

# A feature that was nearly constant so far must not reach the networks as a huge number.
_CLIP = 10.0
_ROUNDING = 2.0**-21  # of the mean: four to eight of float32's steps, which are not blown up
_SMALLEST = 2.0**-126  # float32's smallest normal number


class Moments(PyTreeNode):
    """The mean and standard deviation of everything seen so far."""

    count: Array  # float32, since int32 would overflow in a long run
    mean: Array
    deviation: Array  # exactly 0 for what has never varied

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "Moments":
        return cls(*(jnp.full(shape, value, jnp.float32) for value in (0, 0, 1)))

    @property
    def magnitude(self) -> Array:
        """The root mean square."""
        return jnp.hypot(self.mean, self.deviation)

    def update(self, samples: Array, counts: Array) -> "Moments":
        """Merge in those `samples` [N, ...] for which `counts`, on their leading axes, holds."""
        counts = counts.reshape(counts.shape + (1,) * (samples.ndim - counts.ndim))
        added = counts.sum(axis=0, dtype=jnp.float32)
        count, samples = self.count + added, samples.astype(jnp.float32)
        # Measured from a sample, a constant has its exact mean and no deviation at all.
        origin = jnp.where(self.count > 0, self.mean, _first(samples, counts))
        earlier = jnp.where(self.count > 0, self.deviation, 0)
        distances = jnp.where(counts, samples - origin, 0)
        unit = _as_unit(jnp.maximum(jnp.abs(distances).max(axis=0), earlier))
        distances, before, divisor = distances * (1 / unit), earlier / unit, jnp.maximum(count, 1)
        shift = distances.sum(axis=0) / divisor
        growth = ((distances**2).sum(axis=0) - added * before**2) / divisor - shift**2
        after = jnp.sqrt(jnp.maximum(before**2 + growth, 0))
        # This is `unit * after`, but as a change, whose rounding does not add up over a long run.
        deviation = earlier + unit * (growth / jnp.maximum(before + after, _SMALLEST))
        return self._settled(count, origin + unit * shift, deviation)

    def pooled(self) -> "Moments":
        """The moments of all that the entries along the first axis have seen."""
        count = self.count.sum(axis=0)
        weights = self.count / jnp.maximum(count, 1)
        origin = _first(self.mean, self.count > 0)
        mean = origin + (weights * (self.mean - origin)).sum(axis=0)
        spreads = jnp.where(self.count > 0, jnp.hypot(self.deviation, self.mean - mean), 0)
        return Moments.empty(count.shape)._settled(count, mean, root_mean_square(spreads, weights))

    def standardize(self, x: Array) -> Array:
        """What has never varied gives 0, as nothing can have been learned about it."""
        gain = jnp.where(self.deviation < _SMALLEST, 0, 1 / _as_unit(self.deviation))
        return jnp.clip((x - self.mean) * gain, -_CLIP, _CLIP)

    def _settled(self, count: Array, mean: Array, deviation: Array) -> "Moments":
        """These moments, or `self` where nothing has counted."""
        deviation = jnp.where(deviation <= 0, 0, jnp.maximum(deviation, _ROUNDING * jnp.abs(mean)))
        mean = jnp.where(count > 0, mean, self.mean)
        return Moments(count, mean, jnp.where(count > 0, deviation, self.deviation))


def root_mean_square(sizes: Array, weights: Array | None = None) -> Array:
    """Over the first axis of `sizes`, which are not negative. `weights` add up to 1."""
    unit = _as_unit(sizes.max(axis=0))
    squares = (sizes / unit) ** 2 * (1 / len(sizes) if weights is None else weights)
    return unit * jnp.sqrt(squares.sum(axis=0))


def _as_unit(size: Array) -> Array:
    """`size`, within the range in which float32 also holds its reciprocal."""
    return jnp.clip(size, _SMALLEST, 1 / _SMALLEST)


def _first(samples: Array, counts: Array) -> Array:
    """Along the first axis, the first of `samples` that `counts`."""
    return jnp.take_along_axis(samples, counts.argmax(axis=0)[None], axis=0, mode="clip")[0]
