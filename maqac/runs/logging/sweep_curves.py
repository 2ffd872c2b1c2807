"""The lines and the legend of a learning curve that shows several seeds or settings."""

import collections
import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from numpy.typing import NDArray

# Matplotlib's ten, with black for its grey, which is left to the cells that have no colour.
_COLOURS = ("C0", "C1", "C2", "C3", "C4", "C5", "C6", "black", "C8", "C9")
_DASHES = ("-", "--")  # for single cells, the first and the second time round the colours
_MARKERS = "os^vDPX*<>"
_MOST_MARKED = 30  # lines. Markers on more would hide the lines.
_GREY = "0.75"


@dataclasses.dataclass
class _Cell:
    index: int
    seed: int
    values: dict[str, float]
    returns: dict[int, float] = dataclasses.field(default_factory=dict)  # by step
    has_failed: bool = False


_Group = list[_Cell]  # the cells that share a colour


def draw_cells(axes: Axes, records: list[dict[str, Any]], key: str = "eval_return") -> list[Line2D]:
    """Draw each cell's return, or another `key`, and return the entries of the legend.

    If both settings and seeds vary, a combination of settings has a colour and a seed has a marker.
    Otherwise each cell has a look of its own. When the looks run out, only the best get one.
    """
    cells = _cells(records, key)
    by_values = collections.defaultdict(list)
    for cell in cells:
        by_values[tuple(cell.values.values())].append(cell)
    is_grouped = 1 < len(by_values) < len(cells)
    groups = list(by_values.values()) if is_grouped else [[cell] for cell in cells]
    others: list[Line2D] = []
    if len(groups) > len(_COLOURS) * (1 if is_grouped else len(_DASHES)):
        ranked = sorted(groups, key=_latest_return, reverse=True)
        groups = ranked[: len(_COLOURS)]
        rest = [cell for group in ranked[len(_COLOURS) :] for cell in group]
        _draw_faintly(axes, rest, _GREY, alpha=0.6)
        label = f"{len(rest):,} other cells, whose latest {key.removeprefix('eval_')} is lower"
        others = [Line2D([], [], color=_GREY, label=label)]
    return (_draw_groups if is_grouped else _draw_singles)(axes, groups) + others


def _cells(records: list[dict[str, Any]], key: str) -> list[_Cell]:
    cells: dict[int, _Cell] = {}
    for record in records:
        cell = cells.setdefault(
            record["cell"], _Cell(record["cell"], record["seed"], record["sweep"])
        )
        cell.has_failed |= "failed" in record
        if record.get(key) is not None and np.isfinite(record[key]):
            cell.returns[record["step"]] = record[key]
    return [cells[index] for index in sorted(cells)]


def _draw_singles(axes: Axes, groups: list[_Group]) -> list[Line2D]:
    has_seeds = len({cell.seed for (cell,) in groups}) > 1
    entries = []
    for count, (cell,) in enumerate(groups):
        turn, colour = divmod(count, len(_COLOURS))
        seed = [f"seed {cell.seed}"] if has_seeds else []
        entries += axes.plot(
            *_points(cell.returns).T,
            color=_COLOURS[colour],
            linestyle=_DASHES[turn],
            marker=_MARKERS[turn],
            markersize=3,
            label=_label([cell], [*_settings(cell), *seed]),
        )
    return entries


def _draw_groups(axes: Axes, groups: list[_Group]) -> list[Line2D]:
    seeds = sorted({cell.seed for group in groups for cell in group})
    is_marked = len(seeds) <= len(_MARKERS) and sum(map(len, groups)) <= _MOST_MARKED
    looks: dict[int, dict[str, Any]] = {
        seed: {"marker": marker, "markersize": 4, "linewidth": 0.7, "alpha": 0.6}
        for seed, marker in zip(seeds, _MARKERS, strict=False)
    }
    entries = []
    for colour, group in zip(_COLOURS, groups, strict=False):
        if is_marked:
            for cell in group:
                axes.plot(*_points(cell.returns).T, color=colour, **looks[cell.seed])
        else:
            _draw_faintly(axes, group, colour, alpha=0.25)
        label = _label(group, _settings(group[0]))
        entries += axes.plot(
            *_points(_means(group)).T, ".-", color=colour, linewidth=2.5, zorder=3, label=label
        )
    entries.append(Line2D([], [], color="0.3", linewidth=2.5, label="mean of the seeds"))
    if not is_marked:
        return [*entries, Line2D([], [], color="0.3", linewidth=0.7, label="one seed")]
    return entries + [Line2D([], [], color="0.3", label=f"seed {x}", **looks[x]) for x in seeds]


def _draw_faintly(axes: Axes, cells: Iterable[_Cell], colour: str, *, alpha: float) -> None:
    """As one artist, since there may be thousands."""
    lines = [_points(cell.returns) for cell in cells]
    axes.add_collection(LineCollection(lines, colors=colour, linewidths=0.7, alpha=alpha, zorder=1))


def _points(returns: dict[int, float]) -> NDArray[np.float64]:
    """[N, 2]: steps and returns."""
    return np.array(sorted(returns.items()), np.float64).reshape(-1, 2)


def _means(group: _Group) -> dict[int, float]:
    """At each step, over the cells that have a return there."""
    by_step = collections.defaultdict(list)
    for cell in group:
        for step, value in cell.returns.items():
            by_step[step].append(value)
    return {step: sum(values) / len(values) for step, values in by_step.items()}


def _latest_return(group: _Group) -> float:
    means = _means([cell for cell in group if not cell.has_failed])
    return means[max(means)] if means else -np.inf


def _settings(cell: _Cell) -> list[str]:
    return [f"{name}={value:g}" for name, value in cell.values.items()]


def _label(group: _Group, parts: list[str]) -> str:
    """It begins with the numbers that `--cell` takes."""
    first, last = group[0].index, group[-1].index
    failed = sum(cell.has_failed for cell in group)
    if first == last:
        return f"cell {first}: {', '.join(parts)}" + (" (failed)" if failed else "")
    return f"cells {first}-{last}: {', '.join(parts)}" + (f" ({failed} failed)" if failed else "")
