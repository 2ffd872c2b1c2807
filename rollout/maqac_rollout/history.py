"""Views for a team: the observation that a learner gets, from a run of stored rows.

Acting keeps the newest rows in a `History`, replay keeps many in a ring, and `observe` reads both.
"""

from collections.abc import Callable
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
from jax import Array

from maqac_envs import Observation, TimeStep
from maqac_envs.types import ArrayTree
from maqac_envs.validation import require_known
from maqac_rollout.types import Row
from maqac_rollout.views import (
    ACTIONS,
    OBS,
    REWARDS,
    View,
    Views,
    extent,
    is_known_when_acting,
    look_back,
    read_view,
    resolve,
)

# The offset of each column that a `Batch` carries anyway, as next_obs, action and reward.
_IN_A_BATCH = {OBS: 1, ACTIONS: 0, REWARDS: 0}


class History(flax.struct.PyTreeNode):
    """The rows of one env that `views` reach. A timestep of step 0 starts afresh by itself."""

    rows: Row  # [L + 1, ...], the newest last and with no action yet; actions are float32 [A, D]
    views: Views | None = flax.struct.field(pytree_node=False)
    memory: ArrayTree = None  # a recurrent policy's, which `Policy.push` keeps up

    @classmethod
    def start(cls, views: Views | None, obs: Observation) -> "History":
        if not isinstance(obs, Observation) or jnp.ndim(obs.active) != 1:
            raise ValueError("a history starts from one env's timestep.obs; use jax.vmap for more")
        views = None if views is None else team_views(views)
        row = Row(TimeStep.first(obs), jnp.zeros(obs.action_mask.shape, jnp.float32))
        return cls(repeat(row, look_back(views) + 1), views)

    def push(self, action: Array, timestep: TimeStep) -> "History":
        """Add the `action` chosen from the newest row, and the `timestep` that followed."""
        mask, action = self.newest().action_mask, jnp.asarray(action)
        if action.shape not in (mask.shape, mask.shape[:1]):
            raise ValueError(
                f"action must have shape {mask.shape}, or {mask.shape[:1]} if it is discrete, "
                f"not {action.shape}"
            )
        if not isinstance(timestep, TimeStep):
            raise ValueError(f"timestep must be a TimeStep, not {type(timestep).__name__}")
        rows = self.rows.replace(action=self.rows.action.at[-1].set(_as_features(action, mask)))
        newest = Row(timestep.replace(metrics={}, cut=None), jnp.zeros(mask.shape))
        return self.replace(rows=append(rows, newest))

    def observation(self) -> Observation:
        """What the learner gets at the newest row."""
        obs, now = self.newest(), look_back(self.views)
        if self.views is None:
            return obs
        return observe(self.views, self.rows, lambda offset: (now + offset,))

    def newest(self) -> Observation:
        """The env's own observation at the newest row."""
        if self.rows.timestep.step.ndim != 1:
            raise ValueError("this is a batch of histories; use jax.vmap")
        obs: Observation = jax.tree.map(lambda x: x[-1], self.rows.timestep.obs)
        return obs


def observe(views: Views, rows: Row, locate: Callable[[Any], tuple[Any, ...]]) -> Observation:
    """The observation at a row, with a dict of `views` as its agent state and its global state.

    `locate(offset)` indexes the row that many steps later in `rows`. A leaf [A, ...] becomes
    [A, K, ...] under a view of K > 1 offsets. Critics get every view, with the global state for
    "obs"; beside a shared state they get the actions and rewards of all agents, [1, A, ...].
    """
    timesteps, now = rows.timestep, locate(0)
    obs: Observation = jax.tree.map(lambda x: x[now], timesteps.obs)
    agents, step = len(obs.active), timesteps.step[now]

    # An agent's past ends at the reset or at an inactive row, before which the slot was another's.
    back = jnp.arange(1, look_back(views) + 1)
    present = timesteps.obs.active[locate(-back)] & (back <= step)[:, None]
    stays = jnp.cumprod(present, axis=0).sum(axis=0)

    def read(view: View, stored: Array) -> Array:
        def entry(agent: Array, offset: Array) -> Array:
            # One gather on the whole ring: mapping over its agent axis would copy it.
            if view.data_col == REWARDS:  # stored with the observation that it led to
                return stored[*locate(offset + 1), agent]
            x = stored[*locate(offset), agent]
            return _as_features(x, obs.action_mask[0]) if view.data_col == ACTIONS else x

        def own(agent: Array, past: Array) -> Array:
            window: Array = read_view(view, lambda offset: entry(agent, offset), past=past)
            return window

        past = stays if stored.shape[len(now)] == agents else step[None]
        return jax.vmap(own)(jnp.arange(len(past)), past)

    def read_all(view: View, state: ArrayTree) -> ArrayTree:
        stored = {OBS: state, ACTIONS: rows.action, REWARDS: timesteps.reward}[str(view.data_col)]
        return jax.tree.map(lambda x: read(view, x), stored)

    shared = any(len(x) != agents for x in jax.tree.leaves(obs.global_state))
    for_actors, for_critics = {}, {}
    for name, view in views.items():
        if view.used_for_compute_actions:
            for_actors[name] = read_all(view, timesteps.obs.agent_state)
        seen = read_all(view, timesteps.obs.global_state)
        for_critics[name] = seen[None] if shared and view.data_col != OBS else seen
    return obs.replace(agent_state=for_actors, global_state=for_critics)


def team_views(views: Views) -> Views:
    """Those of `views` that become a learner's inputs; ValueError for one that cannot."""
    inputs = {}
    for name, view in resolve(views).items():
        try:
            if _is_input(view):
                inputs[name] = view
        except ValueError as error:
            raise ValueError(f"view {name!r}: {error}") from None
    if not any(view.used_for_compute_actions for view in inputs.values()):
        raise ValueError("views leave the actors nothing to see; add one such as 'obs': View()")
    return resolve(inputs)


def last_steps(count: int) -> Views | None:
    """The newest `count` observations and the actions between them; None for the plain one."""
    if count == 1:
        return None
    return {
        OBS: View(shift=f"{1 - count}:0"),
        "prev_actions": View(ACTIONS, shift=f"{1 - count}:-1"),
    }


def append(recent: ArrayTree, newest: ArrayTree) -> ArrayTree:
    """`recent` [L, ...] without its oldest entry, and with `newest` at the end."""
    return jax.tree.map(
        lambda xs, x: jnp.concatenate([xs[1:], jnp.asarray(x, xs.dtype)[None]]), recent, newest
    )


def repeat(entry: ArrayTree, length: int) -> ArrayTree:
    """`entry` [...] as [length, ...]."""
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (length, *jnp.shape(x))), entry)


def _is_input(view: View) -> bool:
    if not view.used_for_training:
        if view.used_for_compute_actions:
            raise ValueError("an actor must be trained on all that it acts on; use it for training")
        return False
    require_known("column", view.data_col, _IN_A_BATCH)
    if view.batch_repeat_value != 1:
        raise ValueError("replay samples single steps, so batch_repeat_value must be 1")
    if is_known_when_acting(view):
        return True
    if set(extent(view)) != {_IN_A_BATCH[str(view.data_col)]}:
        raise ValueError("a learner sees no more of the future than its Batch; raise n_step")
    return False


def _as_features(action: Array, mask: Array) -> Array:
    """float32, in the shape of `mask`. A choice is one-hot, so zeros mean no action."""
    if action.ndim < mask.ndim:
        return jax.nn.one_hot(action, mask.shape[-1], dtype=jnp.float32)
    return action.astype(jnp.float32)
