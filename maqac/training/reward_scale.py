"""Rewards on a scale of about 1, whatever their unit, their offset and their glitches."""

import jax.numpy as jnp
from jax import Array

from maqac.training.outliers import Screened
from maqac_envs import TimeStep

_KEPT_MEAN = 3.0  # in the rewards' spreads; what the mean has beyond that is an offset
_LARGEST = 100.0  # after scaling, unless larger rewards have counted in the statistics


class RewardScale(Screened):
    """The moments of the rewards."""

    endings: Screened  # of those with which agents terminated
    is_steady: Array  # bool []: no agent has been away without having terminated

    @classmethod
    def fresh(cls) -> "RewardScale":
        return cls(**vars(Screened.empty(())), endings=Screened.empty(()), is_steady=jnp.bool_(1))

    def after(self, timestep: TimeStep) -> "RewardScale":
        """Take in one timestep [E, ...] per env. Empty slots and a reset's reward do not count."""
        active, terminated, stepped = timestep.obs.active, timestep.terminated, timestep.step > 0
        ended, others = ((stepped[:, None] & x).ravel() for x in (terminated, active & ~terminated))
        # A prize at the goal stands out among all rewards, but not among the last ones.
        endings, usual = self.endings.screened(timestep.reward.ravel(), ended)
        moments = self.screened(timestep.reward.ravel(), others, trusted=usual)[0]
        is_steady = self.is_steady & (active | terminated).all()
        return RewardScale(**vars(moments), endings=endings, is_steady=is_steady)

    def scaled(self, reward: Array, discount: Array, gamma: Array | float, steps: int) -> Array:
        """The `reward` of up to so many `steps` with this `discount`, over the root mean square.

        If the mean dwarfs the spread, each reward also loses c * (1 - discount), so that a critic
        learns Q - c. That changes no best action whatever c is, as a termination pays all of c.
        """
        chance = self.endings.count / jnp.maximum(self.count, 1)  # that a step terminates
        value = self.mean / jnp.maximum(1 - gamma * (1 - chance), 1e-6)  # of an average state
        of_endings = gamma * jnp.abs(value) * jnp.sqrt(chance * (1 - chance))
        spread, mean = jnp.hypot(self.deviation, of_endings), jnp.abs(self.mean)
        has_offset = self.is_steady & (spread > 0) & (mean > _KEPT_MEAN * spread)
        kept = jnp.where(has_offset, _KEPT_MEAN * spread, mean)
        c = jnp.where(has_offset, (1 - kept / mean) * value, 0)
        unit = jnp.hypot(kept, jnp.where(has_offset, spread, self.deviation))
        unit = jnp.where(unit > 0, unit, 1)
        largest = 2 * steps * ((kept + self.reach) / unit) + (chance > 0) * jnp.abs(c / unit)
        limit = jnp.maximum(largest, _LARGEST)
        return jnp.clip((reward - c * (1 - discount)) / unit, -limit, limit).astype(reward.dtype)
