"""Hold a dataset in memory without its padding.

Rows have room for every agent, and twice: for its own state and for the global one. In traffic
most of that is zeros or a copy, so here each state is stored once, in a table.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from maqac_envs import Observation
from maqac_envs.types import ArrayTree
from maqac_rollout import streams
from maqac_rollout.replay import Replay
from maqac_rollout.types import Row
from maqac_rollout.views import OBS, Views

_LEADING = 3  # axes before an agent's features: env, step, agent


class Packed(Replay):
    """A full replay of one stream that gives the batches which its dense rows would give.

    In `rows`, every leaf of the two states is int32 [1, T, A]: places in that leaf's table.
    """

    # The tables [K, ...] of the agent state, and then those of the global state unless both have
    # the same shapes and so share them. Place 0 holds zeros.
    states: tuple[ArrayTree, ...]

    def unpacked(self, rows: Row) -> Row:
        """Any selection or arrangement of `self.rows`, with the states in place."""
        obs = self._with_states(rows.timestep.obs, None)
        return rows.replace(timestep=rows.timestep.replace(obs=obs))

    def _with_states(self, obs: Observation, views: Views | None) -> Observation:
        def read(tables: ArrayTree, state: ArrayTree) -> ArrayTree:
            def look_up(places: ArrayTree) -> ArrayTree:
                return jax.tree.map(lambda table, at: table[at], tables, places)

            if views is None:
                return look_up(state)
            return {k: look_up(x) if views[k].data_col == OBS else x for k, x in state.items()}

        return obs.replace(
            agent_state=read(self.states[0], obs.agent_state),
            global_state=read(self.states[-1], obs.global_state),
        )


def pack(parts: Iterable[Row]) -> Packed:
    """Rows [E, T, ...] of one layout, end to end, in NumPy arrays. Only one part is held whole."""
    own: ArrayTree = None  # a `_Table` for each leaf
    shared: ArrayTree = None
    indexed: list[Row] = []
    for part in map(streams.joined, _on_host(parts)):
        obs = part.timestep.obs
        if not indexed:
            own = jax.tree.map(_Table, obs.agent_state)
            is_alike = _layout(obs.agent_state) == _layout(obs.global_state)
            shared = own if is_alike else jax.tree.map(_Table, obs.global_state)
        places = jax.tree.map(_Table.add, own, obs.agent_state)
        repeated = (obs.agent_state, places) if shared is own else ()
        obs = obs.replace(
            agent_state=places,
            global_state=jax.tree.map(_Table.add, shared, obs.global_state, *repeated),
        )
        indexed.append(part.replace(timestep=part.timestep.replace(obs=obs)))
    rows = jax.tree.map(lambda *x: np.concatenate(x, axis=1), *indexed)
    states = jax.tree.map(_Table.finish, (own,) if shared is own else (own, shared))
    count: Any = np.int32
    return Packed(rows, head=count(0), filled=count(rows.action.shape[1]), states=states)


class _Table:
    """The states of one leaf so far."""

    def __init__(self, example: np.ndarray) -> None:
        self._states = np.zeros((1, *example.shape[_LEADING:]), example.dtype)

    def add(
        self, states: np.ndarray, known: np.ndarray | None = None, at: np.ndarray | None = None
    ) -> np.ndarray:
        """The places of `states`. Where they repeat `known`, those are the places `at`."""
        features = tuple(range(_LEADING, states.ndim))
        is_new = (states != (0 if known is None else known)).any(axis=features)
        places = np.zeros(is_new.shape, np.int32) if at is None else at.copy()
        before, after = len(self._states), len(self._states) + np.count_nonzero(is_new)
        # In place, since joining pieces at the end would hold the table twice.
        self._states.resize((after, *self._states.shape[1:]), refcheck=False)
        self._states[before:] = states[is_new]
        places[is_new] = np.arange(before, after)
        return places

    def finish(self) -> np.ndarray:
        return self._states


def _on_host(parts: Iterable[Row]) -> Iterator[Row]:
    return (jax.tree.map(np.asarray, part) for part in parts)


def _layout(state: ArrayTree) -> Any:
    leaves, structure = jax.tree.flatten(state)
    return structure, [(x.shape, x.dtype) for x in leaves]
