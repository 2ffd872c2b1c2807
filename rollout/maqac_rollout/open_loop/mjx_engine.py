"""Rollouts on MJX: pure JAX, for accelerators and for gradients."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac_envs.physics.devices import default_platform
from maqac_envs.physics.mjx_support import refusal
from maqac_rollout.open_loop import mjx_models
from maqac_rollout.open_loop.arguments import Job
from maqac_rollout.open_loop.mjx_models import Group, Structure
from maqac_rollout.open_loop.mjx_trajectory import Row, trajectory
from maqac_rollout.open_loop.state_layout import AnyModel


class MJXEngine:
    """Compiles once per structure of model and shape of job. Parameters are arguments."""

    def __init__(self, models: Sequence[AnyModel]) -> None:
        self._groups = mjx_models.prepare(models)

    def run(self, job: Job) -> tuple[Array, Array]:
        inputs = (
            _broadcast(job.initial_state, job.nbatch),
            _broadcast(job.control, job.nbatch, job.nstep),
            _broadcast(job.initial_warmstart, job.nbatch),
        )
        if len(self._groups) == 1:
            return _run_group(self._groups[0], job, inputs)
        parts = [_run_group(g, job, [x[np.array(g.rows)] for x in inputs]) for g in self._groups]
        order = np.argsort(np.concatenate([group.rows for group in self._groups]))
        state, sensordata = (jnp.concatenate(part)[order] for part in zip(*parts, strict=True))
        return state, sensordata


def _broadcast(array: Any, *leading: int) -> Array:
    return jnp.broadcast_to(jnp.asarray(array, dtype=float), (*leading, array.shape[-1]))


def _run_group(group: Group, job: Job, inputs: Sequence[Array]) -> Row:
    width = _width(len(inputs[0]), job.chunk_size)
    try:
        rows: Row = _simulate(
            group.structure, job.control_spec, width, group.shared, (group.stacked, *inputs)
        )
    except NotImplementedError as error:  # MJX finds some gaps only as it traces a step
        raise refusal(str(error).rstrip(".")) from None
    return rows


def _width(count: int, chunk_size: int | None) -> int:
    """How many rollouts run side by side."""
    # XLA rounds differently at each width, and contact magnifies that. A CPU gains little from
    # width, so there it is always 1 and chunk_size cannot change a bit.
    if default_platform() == "cpu":
        return 1
    return min(count, int(chunk_size or count))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _simulate(
    structure: Structure, control_spec: int, width: int, shared: list[Any], per_rollout: Any
) -> Row:
    def one(given: Any) -> Row:
        own, initial_state, control, warmstart = given
        model, eq_active = mjx_models.join(structure, shared, own)
        return trajectory(model, eq_active, initial_state, control, warmstart, control_spec)

    rows: Row = map_in_chunks(one, per_rollout, width)
    return rows


def map_in_chunks(function: Callable[[Any], Any], inputs: Any, width: int) -> Any:
    """`jax.vmap(function)(inputs)`, computed `width` rows at a time.

    The last chunk is filled up with copies. `jax.lax.map` would compile `function` again for it.
    """
    count = len(jax.tree.leaves(inputs)[0])
    if width == 1:
        return jax.lax.map(function, inputs)
    chunks = -(-count // width)

    def split(x: Array) -> Array:
        filled = jnp.concatenate([x, x[: chunks * width - count]])
        return filled.reshape(chunks, width, *x.shape[1:])

    outputs = jax.lax.map(jax.vmap(function), jax.tree.map(split, inputs))
    return jax.tree.map(lambda x: x.reshape(chunks * width, *x.shape[2:])[:count], outputs)
