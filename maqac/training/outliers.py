"""Running moments that a glitch cannot spoil."""

import jax.numpy as jnp
from jax import Array

from maqac.learners.moments import Moments

_FAR = 30.0  # deviations
_GROWTH = 1.5  # nor is a sample far if it is at most so many times as far as one that counted
# Far samples are real, and no glitches, once there are so many among about so many recent ones.
_FREQUENT, _RECENT = 20, 2000


class Screened(Moments):
    """One wild number would stay in a deviation for a whole run, so rare far ones are left out."""

    strays: Array  # how many of the recent samples were left out
    reach: Array  # the greatest distance from the mean of a sample that counted

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "Screened":
        return cls(*(jnp.full(shape, value, jnp.float32) for value in (0, 0, 1, 0, 0)))

    def screened(
        self, samples: Array, counts: Array, trusted: Array | bool = False
    ) -> tuple["Screened", Array]:
        """As `update`, and which samples counted. Those that are `trusted` always do."""
        counts = counts.reshape(counts.shape + (1,) * (samples.ndim - counts.ndim))
        samples = samples.astype(jnp.float32)
        distance = jnp.abs(samples - self.mean)
        spread = jnp.where(self.deviation > 0, self.deviation, jnp.abs(self.mean))
        spread = jnp.where(self.count > 0, spread, 0)
        # What is not finite must get through: it is a fault, of which the run then tells.
        is_far = counts & (distance > jnp.maximum(_FAR * spread, _GROWTH * self.reach))
        is_far &= distance < jnp.inf
        far = is_far.sum(axis=0, dtype=jnp.float32)
        fading = jnp.maximum(1 - counts.sum(axis=0, dtype=jnp.float32) / _RECENT, 0)
        strays = fading * self.strays + far
        are_real = (strays > _FREQUENT) | (spread == 0)
        # Even then, one that is far beyond their geometric mean stays out.
        usual = jnp.exp(jnp.log(jnp.where(is_far, distance, 1)).sum(axis=0) / jnp.maximum(far, 1))
        kept = trusted | (counts & ~(is_far & (distance > jnp.where(are_real, _FAR * usual, 0))))
        after = self.update(samples, kept)
        reach = jnp.where(kept, jnp.abs(samples - after.mean), 0).max(axis=0)
        own = jnp.where(are_real, 0, strays), jnp.maximum(self.reach, reach)
        return Screened(after.count, after.mean, after.deviation, *own), kept
