"""One agent's views, step by step while it acts and for a whole episode when it trains."""

import json
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode
from jax import Array
from jax.typing import ArrayLike

from maqac_envs.branching import select
from maqac_envs.types import ArrayTree
from maqac_envs.validation import require_integer, require_shape
from maqac_rollout import views as declared
from maqac_rollout.history import append, repeat
from maqac_rollout.views import OBS, View, Views, look_back, read_view

Columns = Mapping[str, ArrayTree]

_FORMAT_VERSION = 1  # of the JSON
_RECURRENT = "state_out"
_SEQ_LENS = "seq_lens"
_DEEPEST = 32  # containers within each other in a column
_MOST_KEPT = 2**28  # numbers in a state


class ConnectorState(PyTreeNode):
    recent: dict[str, ArrayTree]  # [L, ...] per column that acting reads, the newest entry last
    steps: Array  # int32 []: actions taken, counted up to the longest look-back


class ViewConnector:
    """Builds `views` with pure methods. A state serves one agent in one env; vmap for more.

    Args:
        views: by name.
        initial: one step of each column, which gives its shape, its dtype and its value before
            the episode. Observations before the episode repeat the first one instead. A column
            whose name starts with "state_out" makes the policy recurrent, which adds `seq_lens`.
        max_seq_len: the longest run of rows in a recurrent policy's training batch.
    """

    def __init__(self, views: Views, *, initial: Columns, max_seq_len: int = 20) -> None:
        self.views = declared.resolve(views)
        require_integer("max_seq_len", max_seq_len)
        self.max_seq_len = int(max_seq_len)
        _require_columns("initial", initial)
        with jax.ensure_compile_time_eval():  # so that a connector made under jit outlives it
            self.initial = {name: _as_arrays(name, x) for name, x in initial.items()}
        self._recurrent = any(name.startswith(_RECURRENT) for name in initial)
        if self._recurrent and _SEQ_LENS in views:
            raise ValueError(f"view {_SEQ_LENS!r}: a recurrent policy gets its own; rename it")
        self._acting = {k: v for k, v in self.views.items() if v.used_for_compute_actions}
        self._reach: dict[str, int] = {}  # the look-back into each column that acting reads
        for name, view in self._acting.items():
            column = str(view.data_col)
            if column not in initial:
                raise ValueError(f"view {name!r}: initial has no column {column!r}; add it there")
            self._reach[column] = max(self._reach.get(column, 0), look_back({name: view}))
        kept = sum(
            n * x.size for k, n in self._reach.items() for x in jax.tree.leaves(self.initial[k])
        )
        if kept > _MOST_KEPT:
            raise ValueError(f"these views keep {kept:,} numbers, and may keep {_MOST_KEPT:,}")

    def reset(
        self,
        first_obs: ArrayTree,
        *,
        state: ConnectorState | None = None,
        mask: ArrayLike | None = None,
    ) -> ConnectorState:
        """The state at an episode's start.

        With `state` and a boolean `mask`, only where the mask holds, and `state` elsewhere. The
        mask's axes, if it has any, lead those of `first_obs` and `state`: for states [E, A], a mask
        [E] resets all the agents of the chosen envs.
        """
        if (state is None) != (mask is None):
            raise ValueError("a masked reset needs both state and mask")
        if state is not None and mask is not None:
            mask = jnp.asarray(mask, bool)
            batch = state.steps.shape
            require_shape("mask", mask, batch[: mask.ndim])
            if batch:
                mask = jnp.broadcast_to(mask, batch[:1] + mask.shape[1:])
                return jax.vmap(self.reset)(first_obs, state=state, mask=mask)
            return select(mask, self.reset(first_obs), state)
        first = self._conformed({**self.initial, OBS: first_obs})
        recent = {
            column: repeat(first[column], reach + (column == OBS))
            for column, reach in self._reach.items()
        }
        return ConnectorState(recent, jnp.int32(0))

    def push(self, state: ConnectorState, step: Columns) -> ConnectorState:
        """Take in a step's action, reward and so on, with the observation that followed as "obs".

        Columns that no acting view reads are accepted, and take no room.
        """
        _require_columns("step", step, OBS, *self._reach)
        _require_one(state)
        recent = append(state.recent, self._conformed(step))
        return ConnectorState(recent, jnp.minimum(state.steps + 1, look_back(self._acting)))

    def for_action(self, state: ConnectorState) -> dict[str, ArrayTree]:
        """The views that are `used_for_compute_actions`, with no batch axis."""
        _require_one(state)

        def read(view: View, column: str) -> ArrayTree:
            return self._read(view, state.recent[column], self._reach[column], past=state.steps)

        inputs = {name: read(view, str(view.data_col)) for name, view in self._acting.items()}
        return inputs | ({_SEQ_LENS: jnp.int32(1)} if self._recurrent else {})

    def for_training(self, episode: Columns, *, start: int = 0) -> dict[str, ArrayTree]:
        """Every view whose column `episode` has, with one row for each step from `start` on.

        `episode` holds T + 1 observations and T entries of each other column. Views that are not
        `used_for_training` are here too, for post-processing; `for_learner` drops them.
        """
        _require_columns("episode", episode, OBS)
        require_integer("start", start, minimum=0)
        stored, steps = self._stored(episode)
        if start > steps:
            raise ValueError(f"start must be at most the episode's {steps} steps, not {start}")

        def read(view: View, column: str) -> ArrayTree:
            final = steps if column == OBS else steps - 1
            times = jnp.arange(start, steps, view.batch_repeat_value)
            return jax.vmap(
                lambda t: self._read(view, stored[column], t, past=t, future=final - t)
            )(times)

        batch = {k: read(v, v.data_col) for k, v in self.views.items() if v.data_col in stored}
        if self._recurrent:
            left = np.arange(steps - start, 0, -self.max_seq_len)
            batch[_SEQ_LENS] = jnp.asarray(np.minimum(left, self.max_seq_len), jnp.int32)
        return batch

    def for_learner(self, batch: Columns) -> dict[str, ArrayTree]:
        """`batch` without the views that are not `used_for_training`."""
        hidden = {name for name, view in self.views.items() if not view.used_for_training}
        return {name: value for name, value in batch.items() if name not in hidden}

    def to_json(self) -> str:
        """The configuration, for `from_json`."""
        return json.dumps(
            {
                "format_version": _FORMAT_VERSION,
                "views": declared.to_json(self.views),
                "initial": _to_json(self.initial),
                "max_seq_len": self.max_seq_len,
            }
        )

    @classmethod
    def from_json(cls, text: str) -> "ViewConnector":
        """The connector whose `to_json` gave `text`."""
        try:
            stored = json.loads(text)
            if (version := stored["format_version"]) > _FORMAT_VERSION:
                raise ValueError(
                    f"this JSON has format version {version}, and this maqac reads up to "
                    f"{_FORMAT_VERSION}; upgrade maqac"
                )
            views, initial = declared.from_json(stored["views"]), stored["initial"]
            return cls(views, initial=_from_json(initial), max_seq_len=stored["max_seq_len"])
        except (
            KeyError,
            TypeError,
            AttributeError,
            OverflowError,
            RecursionError,
            json.JSONDecodeError,
        ) as error:
            raise ValueError(f"this is not the JSON of a ViewConnector: {error!r}") from error

    def _read(
        self,
        view: View,
        stored: ArrayTree,
        now: Array | int,
        *,
        past: Array,
        future: Array | None = None,
    ) -> ArrayTree:
        def entry(offset: Array) -> ArrayTree:
            return jax.tree.map(lambda x: x[now + offset], stored)

        initial = self.initial.get(str(view.data_col))
        return read_view(view, entry, past=past, future=future, initial=initial)

    def _conformed(self, step: Columns) -> dict[str, ArrayTree]:
        return {name: _conform(name, step[name], self.initial[name]) for name in self._reach}

    def _stored(self, episode: Columns) -> tuple[dict[str, ArrayTree], int]:
        """The columns of `episode` that some view reads, and its number of steps."""
        needed = {OBS, *(view.data_col for view in self.views.values())}
        stored = {
            name: _conform(name, x, self.initial[name], axes=1)
            if name in self.initial
            else _as_arrays(name, x)
            for name, x in episode.items()
            if name in needed
        }
        found = {name: {x.shape[:1] for x in jax.tree.leaves(xs)} for name, xs in stored.items()}
        steps = max(sum(max(found[OBS], default=())) - 1, 0)
        for name, lengths in found.items():
            if lengths != {(steps + (name == OBS),)}:
                raise ValueError(
                    f"an episode has T + 1 observations and T of the rest, but with T = {steps}, "
                    f"column {name!r} has length {' and '.join(str(sum(x)) for x in lengths)}"
                )
        if not steps:  # JAX cannot index an empty array, not even for no rows
            stored = jax.tree.map(lambda x: jnp.zeros((1, *x.shape[1:]), x.dtype), stored)
        return stored, steps


def _require_columns(what: str, given: Columns, *needed: str) -> None:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise ValueError(f"{what} must be a dict from column names to arrays")
    for name in needed:
        if given.get(name) is None:
            raise ValueError(f"{what} has no {name!r}; it has {', '.join(map(repr, given))}")


def _require_one(state: ConnectorState) -> None:
    if state.steps.ndim:
        raise ValueError(f"this is a batch of states, {state.steps.shape}; use jax.vmap")


def _as_arrays(column: str, value: ArrayTree) -> ArrayTree:
    """A copy of `value` with JAX arrays as leaves."""
    parts = jax.tree.leaves_with_path(
        value, is_leaf=lambda path, _: len(path) > _DEEPEST, is_leaf_takes_path=True
    )
    if any(len(path) > _DEEPEST for path, _ in parts):
        raise ValueError(f"column {column!r} is nested more than {_DEEPEST} deep")
    try:
        return jax.tree.map(jnp.array, value)
    except (TypeError, ValueError):
        raise ValueError(f"column {column!r} must be an array or a pytree of arrays") from None


def _conform(column: str, value: ArrayTree, initial: ArrayTree, *, axes: int = 0) -> ArrayTree:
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


def _to_json(tree: ArrayTree) -> Any:
    """Plain data that keeps containers, shapes, dtypes and values."""
    if isinstance(tree, Array):
        values = np.asarray(tree).ravel().tolist()
        return {"dtype": tree.dtype.name, "shape": list(tree.shape), "values": values}
    if type(tree) is dict and all(isinstance(name, str) for name in tree):
        return {"dict": {name: _to_json(part) for name, part in tree.items()}}
    if type(tree) in (list, tuple):
        return {type(tree).__name__: [_to_json(part) for part in tree]}
    if tree is None:
        return None
    raise ValueError(
        f"JSON can hold lists, tuples and dicts with string keys, not this {type(tree).__name__}"
    )


def _from_json(stored: Any) -> ArrayTree:
    if stored is None:
        return None
    if "dict" in stored:
        return {name: _from_json(part) for name, part in stored["dict"].items()}
    for kind in (list, tuple):
        if kind.__name__ in stored:
            return kind(map(_from_json, stored[kind.__name__]))
    if (dtype := jnp.dtype(stored["dtype"])).itemsize > 16:
        raise TypeError(f"{dtype} is no number")
    return np.array(stored["values"], dtype).reshape(stored["shape"])


def _is_float(x: Array) -> bool:
    return jnp.issubdtype(x.dtype, jnp.floating)
