"""One decision as a pure function of plain arrays, with all that the policy remembers passed in.

Shapes: L earlier steps, A agents, D actions.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from maqac_envs import Observation
from maqac_envs.types import ArrayTree
from maqac_rollout import Row
from maqac_rollout.acting import act, memory_of
from maqac_rollout.history import History
from maqac_rollout.views import Views, look_back

State = dict[str, ArrayTree]  # the "memory" and the "history", each None if there is none

_OBSERVED = ("agent_state", "global_state", "active")


def first_state(policy: Any, obs: Observation) -> State:
    """The state before an episode's first step, for observations with the shapes of `obs`."""
    history = None
    if policy.views is not None:
        length, reward = look_back(policy.views), jnp.zeros(obs.active.shape, jnp.float32)
        rows = jax.tree.map(lambda x: jnp.zeros((length, *x.shape), x.dtype), _row(obs, reward))
        history = rows | {"step": jnp.int32(0)}
    return {"memory": memory_of(policy, obs.active.shape[-1]), "history": history}


def decide(
    policy: Any, key: Array, state: State, obs: Observation, reward: Array
) -> tuple[State, Array]:
    """The next state and the action. `reward` [A] is for the step that led to `obs`."""
    if policy.views is None:
        memory, action, _ = act(policy, key, obs, None, state["memory"])
        return {"memory": memory, "history": None}, action
    past = dict(state["history"])
    step, row = past.pop("step"), _row(obs, reward)
    history = _history(policy.views, obs, _extended(past, row), step)
    memory, action, _ = act(policy, key, obs, history, state["memory"])
    row["action"] = action.astype(jnp.float32)
    if action.ndim == 1:
        row["action"] = jax.nn.one_hot(action, obs.action_mask.shape[-1], dtype=jnp.float32)
    past = jax.tree.map(lambda x: x[1:], _extended(past, row))
    return {"memory": memory, "history": past | {"step": step + 1}}, action


def _row(obs: Observation, reward: Array) -> dict[str, ArrayTree]:
    """A step whose action, float32 [A, D], is not chosen yet."""
    action = jnp.zeros(obs.action_mask.shape, jnp.float32)
    return {name: getattr(obs, name) for name in _OBSERVED} | {"reward": reward, "action": action}


def _extended(past: ArrayTree, row: ArrayTree) -> ArrayTree:
    return jax.tree.map(lambda xs, x: jnp.concatenate([xs, x[None]]), past, row)


def _history(views: Views, obs: Observation, rows: dict[str, ArrayTree], step: Array) -> History:
    """From `rows` [L + 1, ...]. No view reads an earlier row's mask or count of steps."""
    start = History.start(views, obs)
    blank = start.rows.timestep
    seen = blank.obs.replace(**{name: rows[name] for name in _OBSERVED})
    timesteps = blank.replace(obs=seen, reward=rows["reward"], step=blank.step + step)
    return start.replace(rows=Row(timesteps, rows["action"]))
