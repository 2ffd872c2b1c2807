"""The learning curve."""

import io
from typing import Any

import numpy as np

_LEGEND_COLUMNS = 60  # letters in a line of a sweep's legend


def draw_curve(records: list[dict[str, Any]], title: str, unit: str) -> bytes:
    """A PNG of the evaluation and training returns against steps, which count `unit`.

    A run with held-out recordings shows how their drives ended, in place of the returns.
    """
    # Imported here because it takes a second, which `maqac eval` and errors need not wait for.
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    from maqac.runs.logging import figure_text
    from maqac.runs.logging.sweep_curves import draw_cells

    has_drives = any("eval_completed" in record for record in records)
    figure = Figure(figsize=(7, 4))
    figure.subplots_adjust(left=0.12, right=0.97, bottom=0.13, top=0.91)
    axes = figure.subplots()
    if is_sweep := "cell" in records[0]:
        entries = draw_cells(axes, records, "eval_completed" if has_drives else "eval_return")
        legend = axes.legend(
            handles=entries, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, frameon=False
        )
    else:
        (_draw_drives if has_drives else _draw_run)(axes, records)
        legend = axes.legend()
    figure_text.write(axes.title, title)
    names = ("completed share of held-out drives", "share of held-out drives")
    names = names if has_drives else ("evaluation return", "episode return")
    axes.set(xlabel=unit, ylabel=names[0] if is_sweep else names[1])
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    for label in legend.get_texts():
        figure_text.write(label, label.get_text(), columns=_LEGEND_COLUMNS)
    image = io.BytesIO()
    # A sweep's picture grows to hold the legend, which stands beside the lines.
    figure.savefig(image, format="png", dpi=120, bbox_inches="tight" if is_sweep else None)
    return image.getvalue()


def _draw_run(axes: Any, records: list[dict[str, Any]]) -> None:
    steps, mean, spread, training = (
        np.array([record.get(name) for record in records], float)
        for name in ("step", "eval_return", "eval_return_std", "episode_return")
    )
    axes.plot(steps, mean, marker="o", markersize=4, label="evaluation (mean ± s.d. of episodes)")
    axes.fill_between(steps, mean - spread, mean + spread, alpha=0.2, linewidth=0)
    if (known := np.isfinite(training)).any():
        axes.plot(steps[known], training[known], ".--", label="training (with exploration)")


def _draw_drives(axes: Any, records: list[dict[str, Any]]) -> None:
    steps = [record["step"] for record in records]
    for outcome, style in [("completed", "o-"), ("collided", ".--"), ("timed_out", ".:")]:
        shares = np.array([record.get(f"eval_{outcome}") for record in records], float)
        axes.plot(steps, shares, style, markersize=4, label=outcome.replace("_", " "))
    axes.set_ylim(-0.02, 1.02)
