"""Draw the curves: one panel for each task, and one over all tasks."""

import io
import math
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from rich.cells import cell_len

from maqac.reports.curves import Curve
from maqac.reports.scoring import Study, Trial
from maqac.runs.logging import figure_text

_PANEL_INCHES = (4.2, 3.0)
_DASHES = ("-", "--", ":", "-.")
_CAPTION = "IQM and 95% interval; thin lines are runs, and a cross is a failure"


def draw(study: Study, curves: list[Curve], axis: str) -> Figure:
    """The figure against `axis`. A method looks the same in every panel."""
    panels: list[str | None] = [None] * bool(study.pooled_methods) + list(study.tasks)
    columns = len(panels) if len(panels) <= 3 else math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    styles: dict[str, dict[str, Any]] = {
        method: {"color": f"C{i % 10}", "linestyle": _DASHES[i // 10 % len(_DASHES)]}
        for i, method in enumerate(study.methods)
    }
    longest = max(cell_len(figure_text.spelled(method)) for method in styles)
    width = max(6.0, _PANEL_INCHES[0] * columns, 0.08 * longest + 1)
    legend_columns = max(1, min(len(styles), int(width / (0.08 * longest + 0.8))))
    legend_height = 0.22 * math.ceil(len(styles) / legend_columns) + 0.5
    figure = Figure((width, _PANEL_INCHES[1] * rows + legend_height), layout="constrained")
    for index, task in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, index)
        for curve in curves:
            if (curve.task, curve.axis) == (task, axis):
                _draw_curve(axes, curve, styles[curve.method])
        for method, trials in study.tasks[task].trials.items() if task else ():
            _draw_runs(axes, trials, axis, styles[method]["color"])
        title = task or f"over {len(study.tasks)} tasks"
        figure_text.write(axes.set_title("", fontsize="medium"), title, columns=44)
        figure_text.write(axes.yaxis.label, study.metric if task else f"normalised {study.metric}")
        axes.set_xlabel("steps" if axis == "step" else "wall time (s)")
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        if axis == "step":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
    legend = figure.legend(
        [Line2D([], [], **style) for style in styles.values()],
        [""] * len(styles),
        loc="outside lower center",
        ncols=legend_columns,
        frameon=False,
        title=_CAPTION,
        title_fontsize="small",
    )
    for label, method in zip(legend.get_texts(), styles, strict=True):
        figure_text.write(label, method)
    return figure


def encode(figure: Figure, format: str) -> bytes:
    """The contents of a "png" or "pdf" file."""
    contents = io.BytesIO()
    # Many venues refuse Type 3 fonts, but Type 42 holds only TrueType's outlines.
    with matplotlib.rc_context({"pdf.fonttype": 42 if figure_text.is_truetype(figure) else 3}):
        figure.savefig(contents, format=format, dpi=130)
    return contents.getvalue()


def _draw_curve(axes: Axes, curve: Curve, style: dict[str, Any]) -> None:
    value, low, high = np.array(curve.estimates, float).reshape(-1, 3).T  # None becomes NaN
    axes.plot(curve.positions, value, marker="o" if len(value) == 1 else None, zorder=3, **style)
    axes.fill_between(curve.positions, low, high, color=style["color"], alpha=0.18, linewidth=0)


def _draw_runs(axes: Axes, trials: list[Trial], axis: str, color: str) -> None:
    """Each in full, so that what lies beyond the shortest is not hidden."""
    for trial in trials:
        x, y = trial.column(axis), trial.column("value")
        axes.plot(x, y, color=color, linewidth=0.5, alpha=0.3, marker="." if len(x) == 1 else None)
        if trial.run.failure:
            axes.plot(x[-1], y[-1], "x", color=color, zorder=4)
