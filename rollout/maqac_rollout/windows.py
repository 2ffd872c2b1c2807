"""Read runs of consecutive rows from a ring, without leaving the episode."""

import jax
import jax.numpy as jnp
from flax.struct import PyTreeNode
from jax import Array

from maqac_envs.types import ArrayTree
from maqac_rollout.types import Batch, Row


class Window(PyTreeNode):
    """Where the rows 0..n steps after a start are stored, and which of them follow from it."""

    env: Array  # int32 []
    slots: Array  # int32 [n + 1]: places on the ring's time axis
    reached: Array  # bool [n + 1]: in the start's episode, and written after it

    @classmethod
    def ahead(cls, last: Array, head: Array, env: Array, start: Array, n: int) -> "Window":
        """The window from slot `start` of a ring with flags `last` [E, T] and write head `head`."""
        capacity = last.shape[1]
        offsets = jnp.arange(n + 1)
        slots = (start + offsets) % capacity
        ends = last[env, slots]
        rows_after_start = (head - 1 - start) % capacity
        return cls(env, slots, (offsets <= rows_after_start) & ~_any_earlier(ends))

    def read(self, column: ArrayTree, offset: Array | int | slice) -> ArrayTree:
        """The entries of `column` [E, T, ...] at `offset` steps from the start."""
        return jax.tree.map(lambda x: x[self.env, self.slots[offset]], column)


def n_step_transition(rows: Row, window: Window, gamma: Array | float) -> Batch:
    """One transition over the k rows that `window` reaches after its start.

    reward = sum_{j=1..k} gamma^(j-1) r_j and discount = gamma^k, for each agent. An agent that
    terminates at row j has no rewards after j and a discount of 0. With k = 0, nobody is active.
    """
    timesteps, later = rows.timestep, slice(1, None)
    reached = window.reached[later, None]
    steps = reached.sum()
    terminated = window.read(timesteps.terminated, later) & reached
    rewards = jnp.where(
        reached & ~_any_earlier(terminated), window.read(timesteps.reward, later), 0
    )
    powers = jnp.asarray(gamma, rewards.dtype) ** jnp.arange(len(window.slots))
    obs = window.read(timesteps.obs, 0)
    return Batch(
        obs=obs.replace(active=obs.active & (steps > 0)),
        action=window.read(rows.action, 0),
        reward=(powers[:-1, None] * rewards).sum(axis=0),
        discount=jnp.where(terminated.any(axis=0), 0, powers[steps]),
        next_obs=window.read(timesteps.obs, steps),
    )


def _any_earlier(flags: Array) -> Array:
    """Along the first axis: whether a flag is set strictly before each place."""
    return jnp.cumsum(flags, axis=0) > flags
