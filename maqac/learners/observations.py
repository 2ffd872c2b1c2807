"""Observations as a model gets them: masked, with one batch axis, and with a past if needed.

Shapes: W rows of a run, of which L are learned from; B runs; A agents; H units of memory.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import flax.struct
import jax
import jax.numpy as jnp
from jax import Array

from maqac_envs import Observation
from maqac_rollout import Batch, SequenceBatch

Tree = TypeVar("Tree")
View = Callable[[Observation], Observation]


class Runs(flax.struct.PyTreeNode):
    """What a memory reads of a `SequenceBatch`, with time as the first axis."""

    obs: Observation  # [W, B, ...], masked
    first: Array  # bool [W, B]
    memory: Array | None  # [B, A, H]: the actor's, before the first row
    burn_in: int = flax.struct.field(pytree_node=False)

    @classmethod
    def of(cls, batch: SequenceBatch) -> "Runs":
        obs, first = time_first((batch.rows.timestep.obs, batch.first))
        return cls(masked(obs), first, batch.memory, batch.burn_in)

    def rows(self, length: int) -> Observation:
        """[length * B, ...]: the rows after the burn-in, with their past if there is a memory."""
        stop = self.burn_in + length
        obs: Observation = merged(jax.tree.map(lambda x: x[self.burn_in : stop], self.obs))
        if self.memory is None:
            return obs
        before, first = jax.tree.map(lambda x: x[:stop], (self.obs, self.first))
        return InSequence(**fields(obs), runs=self.replace(obs=before, first=first), index=None)


class InSequence(Observation):
    """Observations [L * B, ...] that know their runs, so that `Team` can remember up to each."""

    runs: Runs
    index: Array | None  # into the rows after the burn-in, merged; None if they are just those


class Remembering(Observation):
    """An observation that the actor's memory has taken in."""

    memory: Array  # [..., A, H]


def transitions(batch: Batch | SequenceBatch, gamma: Array | float, view: View) -> Batch:
    """The n-step transitions [B, ...] of `batch`, masked, and as the critics' `view` shows them.

    Those of sequences have observations that are `InSequence`.
    """
    if isinstance(batch, Batch):
        return batch.replace(obs=masked(view(batch.obs)), next_obs=masked(view(batch.next_obs)))
    batch = viewed(batch, view)
    runs, (steps, ends) = Runs.of(batch), time_first(batch.transitions(gamma))
    length, count = ends.shape
    steps, index = merged((steps, (ends - runs.burn_in) * count + jnp.arange(count)))
    obs = masked(runs.rows(length).replace(active=steps.obs.active))
    after = InSequence(**fields(masked(steps.next_obs)), runs=runs, index=index)
    return steps.replace(obs=obs, next_obs=after)


def viewed(batch: SequenceBatch, view: View) -> SequenceBatch:
    timestep = batch.rows.timestep
    return batch.replace(rows=batch.rows.replace(timestep=timestep.replace(obs=view(timestep.obs))))


def local(obs: Observation) -> Observation:
    """The view of a critic that sees only what its own agent sees."""
    return obs.replace(global_state=obs.agent_state)


def masked(obs: Observation) -> Observation:
    """`obs` with zeros for inactive agents, among whom are those with no legal action."""
    active = obs.active & obs.action_mask.any(axis=-1)

    def zeroed(x: Array) -> Array:
        if x.shape[: active.ndim] != active.shape:  # shared by all agents
            return x
        return jnp.where(
            jnp.expand_dims(active, range(active.ndim, x.ndim)), x, jnp.zeros((), x.dtype)
        )

    agent_state, global_state = jax.tree.map(zeroed, (obs.agent_state, obs.global_state))
    return obs.replace(agent_state=agent_state, global_state=global_state, active=active)


def as_batch(obs: Observation) -> Observation:
    """`obs`, masked and with exactly one batch axis, which is all that a model must handle."""
    leading = obs.active.ndim - 1
    return masked(jax.tree.map(lambda x: jnp.reshape(x, (-1, *x.shape[leading:])), obs))


def unbatched(tree: Tree, obs: Observation) -> Tree:
    """The arrays [B, A, ...] that were computed from `as_batch(obs)`, with the axes of `obs`."""
    shaped: Tree = jax.tree.map(lambda x: x.reshape(*obs.active.shape, *x.shape[2:]), tree)
    return shaped


def live_dimensions(obs: Observation) -> Array:
    """bool [..., A, D]: the continuous dimensions that are real and belong to an active agent."""
    return obs.action_mask & obs.active[..., None]


def fields(obs: Observation) -> dict[str, Any]:
    """Those that every `Observation` has."""
    return {name: getattr(obs, name) for name in Observation.__dataclass_fields__}


def time_first(tree: Tree) -> Tree:
    swapped: Tree = jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), tree)
    return swapped


def merged(tree: Tree) -> Tree:
    """With the first two axes as one."""
    flat: Tree = jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), tree)
    return flat
