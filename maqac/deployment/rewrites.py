"""Plainer forms of the JAX primitives that the ONNX converter lacks or gets wrong."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Params = dict[str, Any]


def _unstack(params: Params, x: Array) -> list[Array]:
    axis = params["axis"]
    return [jax.lax.index_in_dim(x, i, axis, keepdims=False) for i in range(x.shape[axis])]


def _stack(params: Params, *parts: Array) -> list[Array]:
    axis = params["axis"]
    return [jax.lax.concatenate([jax.lax.expand_dims(x, [axis]) for x in parts], axis)]


def _concatenate(params: Params, *parts: Array) -> list[Array]:
    return [jax.lax.concatenate([x for x in parts if x.size] or parts, params["dimension"])]


def _reshape(params: Params, x: Array) -> list[Array] | None:
    if params["dimensions"] is None:
        return None
    return [jax.lax.transpose(x, params["dimensions"]).reshape(params["new_sizes"])]


def _select(params: Params, which: Array, *cases: Array) -> list[Array] | None:
    """onnxruntime cannot choose between booleans."""
    if not which.dtype == cases[0].dtype == bool:
        return None
    return [(~which & cases[0]) | (which & cases[-1])]


def _cumprod(params: Params, x: Array) -> list[Array]:
    order = slice(None, None, -1 if params["reverse"] else 1)
    products = list(itertools.accumulate(_unstack(params, x)[order], jax.lax.mul))
    return _stack(params, *products[order])


def _gather(params: Params, x: Array, indices: Array) -> list[Array] | None:
    """As whole rows of a matrix, by indices that are within bounds, as XLA would move them."""
    numbers, sizes = params["dimension_numbers"], params["slice_sizes"]
    shape = indices.shape[:-1]
    grid: Any = np.indices(shape, np.int32)
    starts = {axis: indices[..., k] for k, axis in enumerate(numbers.start_index_map)}
    pairs = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    starts |= {axis: grid[other] for axis, other in pairs}
    rest = [axis for axis, size in enumerate(sizes) if size == x.shape[axis]]
    picked = [axis for axis in range(x.ndim) if axis not in rest]
    is_rows = all(sizes[axis] == 1 and axis in starts for axis in picked)
    if not is_rows or params["mode"] == jax.lax.GatherScatterMode.FILL_OR_DROP:
        return None
    row = jnp.zeros(shape, jnp.int32)
    for axis in picked:
        row = row * x.shape[axis] + jnp.clip(starts[axis].astype(jnp.int32), 0, x.shape[axis] - 1)
    rows = jnp.transpose(x, picked + rest).reshape(-1, math.prod(x.shape[i] for i in rest))
    dropped = *numbers.collapsed_slice_dims, *numbers.operand_batching_dims
    kept = [size for axis, size in enumerate(sizes) if axis not in dropped]
    found = _rows(rows, row.reshape(-1, 1)).reshape((*shape, *kept))
    return [jnp.moveaxis(found, range(len(shape), found.ndim), numbers.offset_dims)]


def _taken(matrix: Array, rows: Array) -> Array:
    """[M, R], from a `matrix` [N, R] and the indices `rows` [M, 1]."""
    numbers = jax.lax.GatherDimensionNumbers((1,), (0,), (0,))
    return jax.lax.gather(matrix, rows, numbers, (1, matrix.shape[1]), mode="promise_in_bounds")


_rows = jax.custom_batching.custom_vmap(_taken)


@_rows.def_vmap
def _from_one_matrix(count: int, batched: list[bool], matrix: Array, rows: Array) -> Any:
    """The converter fails on a gather with batch dimensions, so the matrices are joined.

    This runs while it has replaced the functions of `jax.numpy`, and so keeps to `jax.lax`.
    """
    if not all(batched):
        return jax.vmap(_taken, [0 if x else None for x in batched])(matrix, rows), True
    (_, height, width), length = matrix.shape, rows.shape[1]
    starts = jax.lax.mul(jax.lax.broadcasted_iota(np.int32, rows.shape, 0), np.int32(height))
    rows = jax.lax.reshape(jax.lax.add(rows, starts), (count * length, 1))
    found = _taken(jax.lax.reshape(matrix, (count * height, width)), rows)
    return jax.lax.reshape(found, (count, length, width)), True


REWRITES: dict[str, Callable[..., list[Array] | None]] = {
    "concatenate": _concatenate,
    "cumprod": _cumprod,
    "gather": _gather,
    "reshape": _reshape,
    "select_n": _select,
    "stack": _stack,
    "unstack": _unstack,
}
"""By primitive: its results, or None if it is to stay as it is."""
