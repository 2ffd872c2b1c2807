"""The columns that a user gives a connector: checked, copied, and written as JSON."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac_envs.types import ArrayTree


def as_arrays(column: str, value: ArrayTree) -> ArrayTree:
    """A copy of `value` with JAX arrays as leaves."""
    try:
        return jax.tree.map(jnp.array, value)
    except (TypeError, ValueError):
        raise ValueError(f"column {column!r} must be an array or a pytree of arrays") from None


def conform(column: str, value: ArrayTree, initial: ArrayTree, *, axes: int = 0) -> ArrayTree:
    """A copy of `value` in the dtypes of `initial`, whose shapes it must have after `axes` axes.

    It is a copy because an env may write its next observation into the same array.
    """
    structure: Any
    likes, structure = jax.tree.flatten(initial)
    try:
        leaves = [jnp.array(x) for x in structure.flatten_up_to(value)]
    except (TypeError, ValueError):
        raise ValueError(
            f"column {column!r} must hold arrays in the structure that initial gives, {structure}"
        ) from None
    for x, like in zip(leaves, likes, strict=True):
        if x.ndim < axes or x.shape[axes:] != like.shape or _is_float(x) > _is_float(like):
            raise ValueError(
                f"column {column!r} has {x.dtype}{list(x.shape[axes:])} for a step, and initial "
                f"gives {like.dtype}{list(like.shape)}"
            )
    pairs = zip(leaves, likes, strict=True)
    return structure.unflatten([x.astype(like.dtype) for x, like in pairs])


def append(recent: ArrayTree, newest: ArrayTree) -> ArrayTree:
    """`recent` [L, ...] without its oldest entry, and with `newest` at the end."""
    return jax.tree.map(
        lambda xs, x: jnp.concatenate([xs[1:], jnp.asarray(x, xs.dtype)[None]]), recent, newest
    )


def repeat(entry: ArrayTree, length: int) -> ArrayTree:
    """`entry` [...] as [length, ...]."""
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (length, *jnp.shape(x))), entry)


def to_json(tree: ArrayTree) -> Any:
    """Plain data that keeps containers, shapes, dtypes and values."""
    if isinstance(tree, Array):
        values = np.asarray(tree).ravel().tolist()
        return {"dtype": tree.dtype.name, "shape": list(tree.shape), "values": values}
    if type(tree) is dict and all(isinstance(name, str) for name in tree):
        return {"dict": {name: to_json(part) for name, part in tree.items()}}
    if type(tree) in (list, tuple):
        return {type(tree).__name__: [to_json(part) for part in tree]}
    if tree is None:
        return None
    raise ValueError(
        f"JSON can hold lists, tuples and dicts with string keys, not this {type(tree).__name__}"
    )


def from_json(stored: Any) -> ArrayTree:
    if stored is None:
        return None
    if "dict" in stored:
        return {name: from_json(part) for name, part in stored["dict"].items()}
    for kind in (list, tuple):
        if kind.__name__ in stored:
            return kind(map(from_json, stored[kind.__name__]))
    return np.array(stored["values"], jnp.dtype(stored["dtype"])).reshape(stored["shape"])


def _is_float(x: Array) -> bool:
    return jnp.issubdtype(x.dtype, jnp.floating)
