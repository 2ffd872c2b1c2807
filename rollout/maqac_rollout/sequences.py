"""Runs of consecutive rows, for learners that have a memory or learn from whole rollouts."""

import flax.struct
import jax
import jax.numpy as jnp
from jax import Array

from maqac_envs.types import ArrayTree
from maqac_rollout.replay import Replay, Window, n_step_transition, read_observation
from maqac_rollout.types import Batch, Row
from maqac_rollout.views import Views


class SequenceBatch(flax.struct.PyTreeNode):
    """B runs of W = burn_in + L + n_step rows, each of one env. A run may cross episodes.

    The L rows in the middle are to be learned from. Those before them only bring a memory up to
    date, and those after them only complete their returns.
    """

    rows: Row  # [B, W, ...], with the extras that acting recorded
    memory: ArrayTree  # [B, ...]: that from which each first row was acted on
    burn_in: int = flax.struct.field(pytree_node=False, default=0)
    n_step: int = flax.struct.field(pytree_node=False, default=1)

    @property
    def first(self) -> Array:
        """bool [B, W]: the row starts an episode, so a memory starts afresh before it."""
        return self.rows.timestep.step == 0

    def transitions(self, gamma: Array | float) -> tuple[Batch, Array]:
        """The n-step transitions [B, L, ...], and the row in which each one ends, int32 [B, L]."""
        timesteps = self.rows.timestep
        count, width = timesteps.last.shape

        def transition(run: Array, start: Array) -> tuple[Batch, Array]:
            window = Window.ahead(timesteps, jnp.int32(0), run, start, self.n_step)
            batch = n_step_transition(
                self.rows,
                window,
                gamma,
                lambda slot: jax.tree.map(lambda x: x[run, slot], timesteps.obs),
            )
            return batch, start + window.reached[1:].sum(dtype=jnp.int32)

        starts = jnp.arange(self.burn_in, width - self.n_step, dtype=jnp.int32)
        return jax.vmap(jax.vmap(transition, (None, 0)), (0, None))(jnp.arange(count), starts)


def read_sequences(
    replay: Replay, envs: Array, ages: Array, width: int, views: Views | None = None
) -> tuple[Row, ArrayTree]:
    """`width` rows [B, W, ...] of `envs` [B] from `ages` [B] on, and the memory at the first.

    The oldest row in the ring has age 0. Where the ring has no row, nobody is active, and the row
    before such a gap is `last`.
    """
    stored = replay.rows
    capacity = stored.timestep.last.shape[1]

    def read(env: Array, age: Array, is_final: Array) -> Row:
        slot = (replay.head - replay.filled + age) % capacity
        row: Row = jax.tree.map(lambda x: x[env, slot], stored.replace(memory=None))
        timestep, obs = row.timestep, read_observation(replay, env, slot, views)
        exists = (age >= 0) & (age < replay.filled)
        ends = ~exists | ((age == replay.filled - 1) & ~is_final)
        obs = obs.replace(active=obs.active & exists)
        return row.replace(timestep=timestep.replace(obs=obs, last=timestep.last | ends))

    offsets = jnp.arange(width)
    run = jax.vmap(read, (None, 0, 0))
    rows = jax.vmap(lambda env, age: run(env, age + offsets, offsets == width - 1))(envs, ages)
    slots = (replay.head - replay.filled + ages) % capacity
    return rows, jax.tree.map(lambda x: x[envs, slots], stored.memory)
