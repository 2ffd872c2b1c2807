"""Refuse recorded rows [E, T, ...] that no env could have made, and say where they are wrong."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from maqac_rollout.types import Row

_LARGEST = np.finfo(np.float32).max
_ROUNDING = 1e-6  # by which an action may pass its limit, as after a division by that limit


def require_shapes(rows: Row, source: str = "the data") -> None:
    """Every field must be an array with the axes of its kind. This reads no values."""
    timestep, obs = rows.timestep, rows.timestep.obs
    fields = {
        "timestep.obs.action_mask": (obs.action_mask, 4),
        "timestep.obs.active": (obs.active, 3),
        "timestep.reward": (timestep.reward, 3),
        "timestep.terminated": (timestep.terminated, 3),
        "timestep.last": (timestep.last, 2),
        "timestep.step": (timestep.step, 2),
        "action": (rows.action, 4 if _is_real(rows.action) else 3),
    }
    fields |= {} if timestep.cut is None else {"timestep.cut": (timestep.cut, 3)}
    states = _states(rows)
    for name, x in ({name: x for name, (x, _) in fields.items()} | states).items():
        if not any(_is_of(x, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_)):
            found = getattr(x, "dtype", type(x).__name__)
            raise ValueError(f"in {source}, {name} must be an array of numbers, not {found}")
    sizes = list(obs.action_mask.shape)
    for name, (x, rank) in fields.items():
        if x.ndim != rank or list(x.shape) != sizes[:rank]:
            axes = ", ".join(["envs", "steps", "agents", "actions"][:rank])
            needed = f"[{axes}] = {sizes[:rank]}" if len(sizes) == 4 else f"[{axes}]"
            if name == "action":
                needed += ", as it holds floats" if rank == 4 else ", as it holds integers"
            raise ValueError(f"in {source}, {name} has shape {list(x.shape)}, and needs {needed}")
    for name, x in states.items():
        may_be_shared = name.startswith("timestep.obs.global_state")
        if list(x.shape[:3]) not in (sizes[:3], [*sizes[:2], 1 if may_be_shared else sizes[2]]):
            raise ValueError(
                f"in {source}, {name} has shape {list(x.shape)}, and must begin with [envs, steps, "
                f"agents] = {sizes[:3]}{', or have 1 for the agents' if may_be_shared else ''}"
            )


def require_values(rows: Row, source: str = "the data", *, first_row: int = 0) -> None:
    """Numbers must be finite and actions legal, wherever they count. Traced rows pass.

    `rows` may be the part of `source` that begins at its `first_row`.
    """
    if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(rows)):
        return
    timestep, obs = rows.timestep, rows.timestep.obs
    active, last = np.asarray(obs.active, bool), np.asarray(timestep.last, bool)

    def require(name: str, x: Any, is_right: Any, counts: Any, rule: str) -> None:
        wrong = ~is_right & counts.reshape(counts.shape + (1,) * (x.ndim - counts.ndim))
        if total := np.count_nonzero(wrong):
            at = [int(index) for index in np.unravel_index(wrong.argmax(), x.shape)]
            others = f" ({total:,} of its values are not)" if total > 1 else ""
            value, at[1] = np.asarray(x)[tuple(at)], at[1] + first_row
            raise ValueError(
                f"in {source}, {name}{at} is {value:g} (row {at[1]:,} of env {at[0]}, "
                f"agent {at[2]}), and must be {rule}{others}"
            )

    for name, x in _states(rows).items():
        if _is_real(x):
            counts = active if x.shape[2] == active.shape[2] else active.any(axis=2) | ~last
            require(name, x, _within(x, _LARGEST), counts, "finite in float32")
    terminated = np.asarray(timestep.terminated, bool)
    # An agent that has died without terminating goes on earning its team's reward.
    earned = active | terminated | (_latest(active) > _latest(terminated | last[..., None]))
    earned &= np.asarray(timestep.step)[..., None] > 0
    reward, action = np.asarray(timestep.reward), np.asarray(rows.action)
    require("timestep.reward", reward, _within(reward, _LARGEST), earned, "finite in float32")
    acts, mask = active & ~last[..., None], np.asarray(obs.action_mask, bool)
    if timestep.cut is not None:
        acts &= ~np.asarray(timestep.cut, bool)
    if _is_real(action):
        rule = "scaled or clipped to [-1, 1], as by --clip-actions"
        require("action", action, _within(action, 1 + _ROUNDING), acts[..., None] & mask, rule)
        return
    highest = mask.shape[3] - 1
    known = action.clip(0, highest).astype(np.int32)
    require("action", action, action == known, acts, f"from 0 to {highest}")
    is_legal = np.take_along_axis(mask, known[..., None], axis=3)[..., 0]
    has_choice = acts & mask.any(axis=3)  # an agent with no legal action may give any
    require("action", action, is_legal, has_choice, "one that its mask allows")


def _within(x: Any, limit: Any) -> Any:
    x, limit = np.asarray(x), np.float32(limit)
    return (x >= -limit) & (x <= limit)


def _latest(flags: np.ndarray) -> np.ndarray:
    """For `flags` [E, T, A]: the last row before each one in which the flag is set, or -1."""
    rows = np.maximum.accumulate(np.where(flags, np.arange(flags.shape[1])[:, None], -1), axis=1)
    return np.concatenate([np.full_like(rows[:, :1], -1), rows[:, :-1]], axis=1)


def _states(rows: Row) -> dict[str, Any]:
    return {
        f"timestep.obs.{name}{jax.tree_util.keystr(path)}": x
        for name in ("agent_state", "global_state")
        for path, x in jax.tree.leaves_with_path(getattr(rows.timestep.obs, name))
    }


def _is_real(x: Any) -> bool:
    return _is_of(x, jnp.floating)


def _is_of(x: Any, kind: Any) -> bool:
    return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, kind)
