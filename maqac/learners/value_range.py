"""How far a critic's bins reach, from the discount and the rewards that it has learned from."""

import flax.struct
import jax.numpy as jnp
from jax import Array

from maqac.learners.losses import masked_mean
from maqac_rollout import Batch

_LONGEST_HORIZON = 10_000  # steps, for a discount of 1
_WINDOW = 2000  # updates over which the rewards' size is averaged
# Rewards of a size in between count as 1, so the bins of normalised ones stand still.
_USUAL_SIZES = (0.25, 1.5)


class ValueRange(flax.struct.PyTreeNode):
    """It holds twice the value of earning a typical reward for ever, and any last reward."""

    limit: Array  # the highest bin's value, and minus the lowest's
    square: Array  # the recent mean square of the reward for one step
    final: Array  # the largest size of a reward with which an agent terminated

    @classmethod
    def first(cls, gamma: float | Array) -> "ValueRange":
        return cls(2 * _horizon(gamma), jnp.float32(0), jnp.float32(0))

    def following(self, batch: Batch, gamma: float | Array, updates: Array) -> "ValueRange":
        """The range for the next of so many `updates`, which learns from `batch`."""
        horizon, active = _horizon(gamma), batch.obs.active
        for_a_step = batch.reward * _horizon(batch.discount) / horizon
        share = 1 / jnp.minimum(updates + 1, _WINDOW)
        square = self.square + share * (masked_mean(for_a_step**2, active) - self.square)
        ended = active & (batch.discount == 0)
        final = jnp.maximum(self.final, jnp.abs(batch.reward).max(where=ended, initial=0))
        size = jnp.sqrt(square)
        unit = jnp.where(size > 0, size / jnp.clip(size, *_USUAL_SIZES), 1)
        limit = jnp.maximum(2 * horizon * unit, 1.5 * final)
        return ValueRange(*(x.astype(jnp.float32) for x in (limit, square, final)))


def _horizon(discount: float | Array) -> Array:
    return (1 / jnp.maximum(1 - discount, 1 / _LONGEST_HORIZON)).astype(jnp.float32)
