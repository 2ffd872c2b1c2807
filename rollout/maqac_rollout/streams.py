"""Rearrange and check recorded rows [E, T, ...]: E streams, each of one env's consecutive steps.

Only shapes decide what happens, so these work on NumPy arrays and under jit alike.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from maqac_envs import Env, random_action
from maqac_rollout import row_checks
from maqac_rollout.types import Row


def joined(rows: Row) -> Row:
    """The streams end to end, [1, E * T, ...]."""
    rows = _closed(rows)
    return _map(lambda x: x.reshape(1, -1, *x.shape[2:]), rows)


def divided(rows: Row, count: int) -> Row:
    """The same rows in `count` streams. Rows that start no transition fill the last ones up."""
    rows = joined(rows)
    missing = -rows.action.shape[1] % count
    filled = _map(lambda x: _padded(x, 1, missing), rows)
    last = _padded(rows.timestep.last, 1, missing, True)
    filled = filled.replace(timestep=filled.timestep.replace(last=last))
    return _closed(_map(lambda x: x.reshape(count, -1, *x.shape[2:]), filled))


def with_agents(rows: Row, count: int) -> Row:
    """`rows` with inactive agents added, to make `count`."""
    agents = rows.action.shape[2]
    if agents >= count:
        return rows
    return _map(lambda x: _padded(x, 2, count - agents) if x.shape[2:3] == (agents,) else x, rows)


def with_cut(rows: Row, is_needed: bool) -> Row:
    """`rows` with a `cut` or without. Where they have none, no agent was truncated alone."""
    timestep = rows.timestep
    if is_needed == (timestep.cut is not None):
        return rows
    if is_needed:
        cut = _module(timestep.terminated).zeros_like(timestep.terminated)
        return rows.replace(timestep=timestep.replace(cut=cut))
    obs = timestep.obs.replace(active=timestep.obs.active & ~timestep.cut)  # type: ignore[operator]
    return rows.replace(timestep=timestep.replace(obs=obs, cut=None))


def require_rows(rows: Row) -> None:
    """Refuse anything but rows with an env axis and a time axis."""
    if not isinstance(rows, Row) or np.ndim(rows.timestep.last) != 2 or not np.size(rows.action):
        raise ValueError(
            "data must be rows [envs, steps, ...], as rollout.collect and rollout.load_dataset give"
        )
    row_checks.require_shapes(rows)


def require_fit(rows: Row, env: Env, *, exact: bool = False) -> Row:
    """`rows` in the containers of `env`'s own rows; ValueError if it could not have made them.

    Unless `exact`, they may have fewer agents than the env has slots.
    """
    return fitter(env, exact=exact)(rows)


def fitter(env: Env, *, exact: bool = False) -> Callable[[Row], Row]:
    """`require_fit` for many rows, which traces the env only once."""

    def example() -> Row:
        timestep = env.reset(jax.random.key(0))[1]
        row = Row(timestep, random_action(jax.random.key(0), env.spec, timestep.obs))
        return _map(lambda x: jnp.asarray(x)[None, None], row)

    like = jax.eval_shape(example)
    return lambda rows: _fitted(rows, like, exact)


def _fitted(rows: Row, like: Row, exact: bool) -> Row:
    require_rows(rows)
    fitted = with_cut(_map(lambda x: x, rows), like.timestep.cut is not None)
    if not exact and fitted.action.ndim > 2:
        fitted = with_agents(fitted, like.action.shape[2])
    if describe(fitted) != describe(like):
        raise ValueError(
            f"the data has {describe(rows)}, but the env has {describe(like)}; use the env and "
            "the options that the data was recorded with"
        )
    leaves = zip(jax.tree.leaves_with_path(fitted), jax.tree.leaves(like), strict=True)
    cast = [_cast(jax.tree_util.keystr(path)[1:], x, y.dtype) for (path, x), y in leaves]
    converted: Row = jax.tree.unflatten(jax.tree.structure(like), cast)
    return converted


def _cast(name: str, x: Any, dtype: Any) -> Any:
    """Floats may be rounded, but whole numbers must stay what they are."""
    if x.dtype == dtype:
        return x
    with np.errstate(invalid="ignore"):
        cast = x.astype(dtype)
    if not isinstance(x, jax.core.Tracer) and jnp.issubdtype(dtype, jnp.integer):
        for at in np.argwhere(np.asarray(cast) != np.asarray(x))[:1].tolist():
            raise ValueError(
                f"in the data, {name}{at} is {x[*at]:g}, which the env's {dtype} cannot hold"
            )
    return cast


def describe(rows: Row) -> str:
    """The shapes of one row, for comparisons and for errors."""

    def shapes(tree: Any) -> str:
        return " and ".join(str(list(x.shape[2:])) for x in jax.tree.leaves(tree))

    obs = rows.timestep.obs
    kind = "continuous" if jnp.issubdtype(rows.action.dtype, jnp.floating) else "discrete"
    return (
        f"observations {shapes(obs.agent_state)}, a global state {shapes(obs.global_state)} and "
        f"{kind} actions {shapes(obs.action_mask)}"
    )


def _closed(rows: Row) -> Row:
    """Each stream ends with `last`, and counts `step` from 0, so that no window leaves it."""
    timestep, length = rows.timestep, rows.action.shape[1]
    index = np.arange(length, dtype=np.int32)
    step = _module(timestep.step).minimum(timestep.step, index)
    return rows.replace(
        timestep=timestep.replace(last=timestep.last | (index == length - 1), step=step)
    )


def _map(function: Any, rows: Row) -> Row:
    mapped: Row = jax.tree.map(function, Row(rows.timestep.replace(metrics={}), rows.action))
    return mapped


def _padded(x: Any, axis: int, count: int, value: Any = 0) -> Any:
    widths = [(0, count if index == axis else 0) for index in range(x.ndim)]
    return _module(x).pad(x, widths, constant_values=value) if count else x


def _module(x: Any) -> Any:
    return jnp if isinstance(x, jax.Array) else np
