"""Declare which steps of which column a policy reads, and read them."""

import dataclasses
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from flax.core import FrozenDict
from jax import Array

from maqac_envs.branching import select
from maqac_envs.types import ArrayTree
from maqac_envs.validation import require_integer

OBS, ACTIONS, REWARDS = "obs", "actions", "rewards"

_RANGE = re.compile(r"([+-]?\d+):([+-]?\d+)(?::(\d+))?")
_FARTHEST = 10_000  # steps from the present
_MOST_VIEWS = 256


@dataclasses.dataclass(frozen=True)
class View:
    """At step t, `data_col[t + shift]`. Whatever takes a dict of views checks them, by name.

    Attributes:
        data_col: the column to read; by default the one with the view's own name.
        shift: an integer, a list of them, or an inclusive range "a:b" or "a:b:step". Several
            offsets add a time axis, and one adds none.
        used_for_compute_actions: whether the policy gets this view when it acts.
        used_for_training: whether the learner gets it.
        batch_repeat_value: a training batch has this view for only every n-th row.
    """

    data_col: str | None = None
    _: dataclasses.KW_ONLY
    shift: int | Sequence[int] | str = 0
    used_for_compute_actions: bool = True
    used_for_training: bool = True
    batch_repeat_value: int = 1

    def __post_init__(self) -> None:
        # Views are static arguments of compiled functions, so they must be hashable.
        shift = self.shift.tolist() if isinstance(self.shift, np.ndarray) else self.shift
        if isinstance(shift, range) and shift[2 * _FARTHEST + 1 :]:
            shift = shift[0], shift[-1]  # its ends are enough to have it refused
        shift = tuple(shift) if isinstance(shift, list | range) else shift
        object.__setattr__(self, "shift", shift)


Views: TypeAlias = Mapping[str, View]


def resolve(views: Views) -> Views:
    """`views`, checked and frozen, each with its `data_col` filled in."""
    if not isinstance(views, Mapping) or not views:
        raise ValueError(f"views must be a dict such as {{'obs': View()}}, not {views!r}")
    if len(views) > _MOST_VIEWS:
        raise ValueError(f"there may be {_MOST_VIEWS} views, not {len(views):,}")
    resolved = {}
    for name, view in views.items():
        if not isinstance(name, str) or not isinstance(view, View):
            raise ValueError(f"views must map names to Views, not {name!r} to {view!r}")
        resolved[name] = dataclasses.replace(
            view, data_col=name if view.data_col is None else view.data_col
        )
        try:
            _check(resolved[name])
        except ValueError as error:
            raise ValueError(f"view {name!r}: {error}") from None
    return FrozenDict(resolved)


def offsets(view: View) -> Sequence[int]:
    """The steps that `view` reads, counted from the present one."""
    shift = view.shift
    found: Sequence[Any] = shift if isinstance(shift, tuple) else (shift,)
    if isinstance(shift, str) and (match := _RANGE.fullmatch(shift.replace(" ", ""))):
        first, last, step = map(int, match.groups("1"))
        if step and first <= last:
            return range(first, last + 1, step)
    if found and all(isinstance(x, numbers.Integral) and not isinstance(x, bool) for x in found):
        return found
    raise ValueError(
        "shift must be an integer, a list of integers, or a range 'a:b' or 'a:b:step' with "
        f"a <= b and step >= 1, not {shift!r}"
    )


def extent(view: View) -> tuple[int, int]:
    """The earliest and the latest offset, found without walking through a huge range."""
    found = offsets(view)
    return (found[0], found[-1]) if isinstance(found, range) else (min(found), max(found))


def is_known_when_acting(view: View) -> bool:
    """When step t's action is chosen, only the observation of step t exists yet."""
    return extent(view)[1] <= (0 if view.data_col == OBS else -1)


def look_back(views: Views | None) -> int:
    """How many earlier steps `views` reach."""
    return max([0, *(-int(extent(view)[0]) for view in (views or {}).values())])


def read_view(
    view: View,
    entry: Callable[[Array], ArrayTree],
    *,
    past: Array,
    future: Array | None = None,
    initial: ArrayTree = None,
) -> ArrayTree:
    """`view` at a step. Acting, training batches and replay all read through this function.

    `entry(offset)` gives the column's entry that many steps later. It counts from `past` steps
    back to `future` steps ahead. Earlier, an observation repeats the first one, and any other
    column is `initial`, by default zero. Later, everything is zero.
    """

    def at(offset: Array) -> ArrayTree:
        value = entry(jnp.clip(offset, -past, future))
        zeros = jax.tree.map(jnp.zeros_like, value)
        if view.data_col != OBS:
            value = select(offset < -past, zeros if initial is None else initial, value)
        return value if future is None else select(offset > future, zeros, value)

    shifts = jnp.asarray(np.asarray(offsets(view), np.int32))
    return jax.vmap(at)(shifts) if len(shifts) > 1 else at(shifts[0])


def to_json(views: Views) -> dict[str, Any]:
    """Plain data, from which `from_json` makes the views again."""
    return {
        name: {field: np.asarray(value).tolist() for field, value in vars(view).items()}
        for name, view in views.items()
    }


def from_json(stored: dict[str, Any]) -> Views:
    return {name: View(**fields) for name, fields in stored.items()}


def _check(view: View) -> None:
    if not isinstance(view.data_col, str):
        raise ValueError(f"data_col must be the name of a column, not {view.data_col!r}")
    for flag in ("used_for_compute_actions", "used_for_training"):
        if not isinstance(getattr(view, flag), bool):
            raise ValueError(f"{flag} must be True or False, not {getattr(view, flag)!r}")
    require_integer("batch_repeat_value", view.batch_repeat_value)
    if max(map(abs, extent(view))) > _FARTHEST or len(offsets(view)) > 2 * _FARTHEST + 1:
        raise ValueError(f"a shift or a history may reach {_FARTHEST:,} steps from the present")
    if not is_known_when_acting(view) and view.used_for_compute_actions:
        unknown = "the future" if extent(view)[1] > 0 else f"this step's {view.data_col!r}"
        raise ValueError(
            f"{unknown} is not known until the action is taken; "
            "use an earlier shift or set used_for_compute_actions=False"
        )
