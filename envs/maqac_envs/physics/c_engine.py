"""C MuJoCo behind `jax.pure_callback`.

The carried state is the whole mjSTATE_INTEGRATION row, warm start included, as float64 bits in
uint32 words. A float32 program therefore follows plain MuJoCo bit for bit, and because every
call loads the whole row, the callback is pure.

A callback's cost grows with its number of arrays, so each call packs one in and one out.
"""

import collections
import contextlib
import functools
import os
from collections.abc import Callable

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from mujoco.batch import Batch, SimulationError
from numpy.typing import DTypeLike, NDArray

from maqac_envs.physics.base import Physics, PhysicsState

Words = NDArray[np.uint32]
Outcome = tuple[NDArray[np.float64], NDArray[np.bool_]]  # displacement [N, nq], diverged [N]
Work = Callable[[Batch, Words, DTypeLike], Outcome]

_DIVERGENCE_WARNINGS = [
    int(mujoco.mjtWarning.mjWARN_BADQPOS),
    int(mujoco.mjtWarning.mjWARN_BADQVEL),
    int(mujoco.mjtWarning.mjWARN_BADQACC),
]
# A diverged simulation restarts with a finite state, and only its warning counters show it.
# MuJoCo logs a warning, to the console and to a file, when its counter is zero. Counters start
# each call at this value, which keeps it quiet and which a restart cannot leave behind.
_QUIET_COUNT = 1 << 30


class CPhysics(Physics):
    """Steps all lanes of any enclosing vmaps in one `mujoco.batch` call."""

    def __init__(self, model: mujoco.MjModel, substeps: int) -> None:
        super().__init__(model, substeps)
        self._default_row = Batch(self.model, 1, nthread=1).state[0].copy()
        # A Batch is not thread-safe and shard_map runs callbacks concurrently, so each call takes
        # one off this shelf, by size, and puts it back.
        self._idle: dict[int, list[Batch]] = collections.defaultdict(list)
        self._call = jax.jit(self._callback, static_argnums=(0, 1))

    def _reset(self, qpos: ArrayLike, qvel: ArrayLike) -> PhysicsState:
        # Joints that come from NumPy keep all 64 bits, which JAX would round.
        traced = any(isinstance(x, Array) for x in jax.tree.leaves((qpos, qvel)))
        xp = jnp if traced else np
        joints = xp.concatenate([xp.asarray(qpos, dtype=float), xp.asarray(qvel, dtype=float)])
        state: PhysicsState = self._call(self._reset_batch, joints.dtype, joints.view(np.uint32))
        return state

    def _step(self, state: PhysicsState, ctrl: Array) -> PhysicsState:
        words = jnp.concatenate([state.internal, ctrl.view(np.uint32)])
        return self._callback(self._step_batch, ctrl.dtype, words)

    def _reset_batch(self, batch: Batch, words: Words, dtype: DTypeLike) -> Outcome:
        batch.state[:] = self._default_row
        batch.qpos, batch.qvel = np.split(words.view(dtype), [self.model.nq], axis=1)
        return np.zeros_like(batch.qpos), np.zeros(batch.nsim, bool)

    def _step_batch(self, batch: Batch, words: Words, dtype: DTypeLike) -> Outcome:
        row_size = 2 * batch.nstate
        batch.state.view(np.uint32)[:] = words[:, :row_size]
        batch.ctrl = words[:, row_size:].view(dtype)
        counters = batch.warning[:, :, 1]
        counters[:] = _QUIET_COUNT
        before = batch.qpos.copy()
        with contextlib.suppress(SimulationError):  # `status` says which simulations failed
            batch.step(nstep=self.substeps)
        warned = (counters[:, _DIVERGENCE_WARNINGS] != _QUIET_COUNT).any(axis=1)
        return batch.qpos - before, warned | (batch.status != 0)

    def _callback(self, work: Work, dtype: DTypeLike, words: Array) -> PhysicsState:
        """Run `work` on the host. `dtype` is that of the floats packed in `words`."""
        nq, nv, row_size = self.model.nq, self.model.nv, 2 * self._default_row.size
        real = jnp.result_type(float)
        size = row_size + (2 * nq + nv + 1) * real.itemsize // 4
        result = jax.pure_callback(
            functools.partial(self._on_host, work, dtype, real),
            jax.ShapeDtypeStruct((size,), np.uint32),
            words,
            vmap_method="broadcast_all",
        )
        reals = result[row_size:].view(real)
        qpos, qvel, displacement, diverged = jnp.split(reals, [nq, nq + nv, 2 * nq + nv])
        return PhysicsState(qpos, qvel, displacement, diverged[0] > 0, result[:row_size])

    def _on_host(self, work: Work, dtype: DTypeLike, real: DTypeLike, words: Array) -> Words:
        rows = np.ascontiguousarray(words).reshape(-1, words.shape[-1])
        idle = self._idle[len(rows)]
        try:
            batch = idle.pop()
        except IndexError:
            batch = Batch(self.model, len(rows), nthread=min(len(rows), _usable_cores()))
        displacement, diverged = work(batch, rows, dtype)
        with np.errstate(over="ignore", invalid="ignore"):  # divergence is flagged, not printed
            reals = np.hstack([batch.qpos, batch.qvel, displacement, diverged[:, None]], dtype=real)
        result = np.hstack([batch.state.view(np.uint32), reals.view(np.uint32)])
        idle.append(batch)
        return result.reshape(*words.shape[:-1], -1)


def _usable_cores() -> int:
    """The cores that this process may run on, which on a cluster are fewer than the node's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
