"""Read the rows around a step, without leaving its episode."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode
from jax import Array

from maqac_envs import Observation, TimeStep
from maqac_envs.branching import select
from maqac_envs.types import ArrayTree
from maqac_rollout.types import Batch, Row
from maqac_rollout.views import OBS, View, offsets


class Window(PyTreeNode):
    """Where the rows 0..n steps after a start are stored, and which of them follow from it."""

    env: Array  # int32 []
    slots: Array  # int32 [n + 1]: places on the ring's time axis
    reached: Array  # bool [n + 1]: in the start's episode, and written after it

    @classmethod
    def ahead(cls, ring: TimeStep, head: Array, env: Array, start: Array, n: int) -> "Window":
        """The window from slot `start` of a `ring` [E, T, ...] whose next row goes to `head`.

        A transition has one next observation for all agents, so the window also ends where any
        one of them is cut.
        """
        capacity = ring.last.shape[1]
        steps = jnp.arange(n + 1)
        slots = (start + steps) % capacity
        ends = ring.last[env, slots]
        if ring.cut is not None:
            ends |= ring.cut[env, slots].any(axis=-1) & (steps > 0)
        rows_after_start = (head - 1 - start) % capacity
        return cls(env, slots, (steps <= rows_after_start) & ~_any_earlier(ends))

    def read(self, column: ArrayTree, offset: Array | int | slice) -> ArrayTree:
        """The entries of `column` [E, T, ...] at `offset` steps from the start."""
        return jax.tree.map(lambda x: x[self.env, self.slots[offset]], column)


def read_view(
    view: View,
    entry: Callable[[Array], ArrayTree],
    *,
    past: Array,
    future: Array | None = None,
    initial: ArrayTree = None,
) -> ArrayTree:
    """`view` at a step. Acting, training batches and replay all read through this function.

    `entry(offset)` gives the column's entry that many steps later. It counts from `past` steps
    back to `future` steps ahead. Earlier, an observation repeats the first one, and any other
    column is `initial`, by default zero. Later, everything is zero.
    """

    def at(offset: Array) -> ArrayTree:
        value = entry(jnp.clip(offset, -past, future))
        zeros = jax.tree.map(jnp.zeros_like, value)
        if view.data_col != OBS:
            value = select(offset < -past, zeros if initial is None else initial, value)
        return value if future is None else select(offset > future, zeros, value)

    shifts = jnp.asarray(np.asarray(offsets(view), np.int32))
    return jax.vmap(at)(shifts) if len(shifts) > 1 else at(shifts[0])


def n_step_transition(
    rows: Row, window: Window, gamma: Array | float, observe: Callable[[Array], Observation]
) -> Batch:
    """One transition over the k rows that `window` reaches after its start.

    reward = sum_{j=1..k} gamma^(j-1) r_j and discount = gamma^k, for each agent. An agent that
    terminates at row j has no rewards after j and a discount of 0. With k = 0, nobody is active,
    and nor is an agent that is cut in the first row. `observe(slot)` gives a row's observation.
    """
    timesteps, later = rows.timestep, slice(1, None)
    reached = window.reached[later, None]
    steps = reached.sum()
    terminated = window.read(timesteps.terminated, later) & reached
    rewards = jnp.where(
        reached & ~_any_earlier(terminated), window.read(timesteps.reward, later), 0
    )
    powers = jnp.asarray(gamma, rewards.dtype) ** jnp.arange(len(window.slots))
    obs = observe(window.slots[0])
    acts = obs.active & (steps > 0)
    if timesteps.cut is not None:
        acts &= ~window.read(timesteps.cut, 0)
    return Batch(
        obs=obs.replace(active=acts),
        action=window.read(rows.action, 0),
        reward=(powers[:-1, None] * rewards).sum(axis=0),
        discount=jnp.where(terminated.any(axis=0), 0, powers[steps]),
        next_obs=observe(window.slots[steps]),
    )


def _any_earlier(flags: Array) -> Array:
    """Along the first axis: whether a flag is set strictly before each place."""
    return jnp.cumsum(flags, axis=0) > flags
