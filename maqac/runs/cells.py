"""The cells of a sweep: every combination of the swept values, with every seed."""

import itertools
import math
import reprlib
from collections.abc import Mapping, Sized
from typing import Any, NamedTuple

import numpy as np

from maqac import settings
from maqac.learners import Algorithm, registry
from maqac.training.trainer import Trainer
from maqac_envs.validation import require_integer, require_known

Sweep = dict[str, list[float]]

MAX_CELLS = 100_000
# By the kind of a setting: NumPy's codes for the values that it takes, and a word for them.
_SWEPT = {float: ("fiu", "numbers"), int: ("fiu", "integers"), bool: ("bfiu", "true and false")}


class Cell(NamedTuple):
    seed: int
    values: dict[str, float]

    def __str__(self) -> str:
        return ", ".join([*(f"{k}={v:g}" for k, v in self.values.items()), f"seed {self.seed}"])


def list_cells(seed: int, seeds: int, sweep: Sweep) -> list[Cell]:
    """The seed varies fastest, and then the last setting in the alphabet.

    The order in which the settings were given must not count: a tool may sort JSON's keys.
    """
    sweep = dict(sorted(sweep.items()))
    return [
        Cell(seed + offset, dict(zip(sweep, values, strict=True)))
        for values in itertools.product(*sweep.values())
        for offset in range(seeds)
    ]


def require_few_cells(seeds: int, sweep: Any) -> None:
    """From the lengths alone, before any value is read."""
    if not isinstance(sweep, Mapping):
        raise ValueError(f'sweep must be a dict like {{"tau": [0.01, 0.05]}}, not {sweep!r}')
    lists = [x for x in sweep.values() if isinstance(x, Sized) and getattr(x, "shape", None) != ()]
    if (count := seeds * math.prod(len(x) or 1 for x in lists)) > MAX_CELLS:
        raise ValueError(f"the sweep has {count:,} cells, and the limit is {MAX_CELLS:,}")


def checked_sweep(sweep: Mapping[str, Any], algorithm: Algorithm) -> Sweep:
    """`sweep` as plain lists; ValueError unless it varies traced settings within their ranges."""
    declared = settings.declared(algorithm)
    kinds = {k: f.metadata["kind"] for k, f in declared.items() if f.metadata["pytree_node"]}
    traced = [name for name, kind in kinds.items() if kind is not None]
    checked = {}
    for name, given in sweep.items():
        if name not in traced and (name in declared or name in settings.declared(Trainer)):
            raise ValueError(
                f"{name} shapes the program, so each value needs a run of its own; a sweep can "
                f"vary {', '.join(traced)}"
            )
        require_known("setting to sweep", name, traced)
        values, kind = np.asarray(given), kinds[name]
        dtypes, expected = _SWEPT[kind]
        is_list = values.ndim == 1 and values.size and values.dtype.kind in dtypes
        if not is_list or (kind is not float and not _are_exactly(kind, values)):
            shown = reprlib.repr(given)
            raise ValueError(f"the sweep of {name} must be a list of {expected}, not {shown}")
        checked[name] = [kind(value) for value in values]
        if len(set(checked[name])) < len(values):
            raise ValueError(f"the sweep of {name} repeats a value; for repeats, raise seeds")
        for value in checked[name]:
            declared[name].metadata["check"](name, value)
    return checked


def swept_defaults(learner: registry.Resolved, sweep: Mapping[str, Any]) -> dict[str, Any]:
    """A value for each swept field that has no default, so that the learner can be built."""
    swept = {name: np.ravel(sweep[name]) for name in registry.required(learner) if name in sweep}
    return {name: values[0].item() for name, values in swept.items() if values.size}


def _are_exactly(kind: type, values: Any) -> bool:
    return bool(np.all(np.abs(values) < 2**31)) and all(kind(x) == x for x in values)


def pick(cells: list[Cell], cell: int | None) -> int:
    """The index of the cell that a user asks for. A plain run has the one cell 0."""
    if cell is None and len(cells) == 1:
        return 0
    choices = "; ".join(f"{index}: {cell}" for index, cell in enumerate(cells[:6]))
    choices += "; ..." if len(cells) > 6 else ""
    if cell is None:
        raise ValueError(
            f"this run has {len(cells)} policies, so pick one with --cell or cell= ({choices})"
        )
    require_integer("cell", cell, minimum=0)
    if cell >= len(cells):
        raise ValueError(f"cell must be below {len(cells)}, not {cell} ({choices})")
    return cell
