"""The learning curve."""

import io
from typing import Any

import numpy as np

_MOST_LABELS = 10  # then the colours repeat


def draw_curve(records: list[dict[str, Any]], title: str, unit: str) -> bytes:
    """A PNG of the evaluation and training returns against steps, which count `unit`."""
    # Imported here because it takes a second, which `maqac eval` and errors need not wait for.
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    from maqac.runs.logging import lettering

    figure = Figure(figsize=(7, 4))
    figure.subplots_adjust(left=0.12, right=0.97, bottom=0.13, top=0.91)
    axes = figure.subplots()
    (_draw_sweep if "cell" in records[0] else _draw_run)(axes, records)
    lettering.write(axes.title, title)
    axes.set(xlabel=unit, ylabel="episode return")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    for label in axes.legend().get_texts():
        lettering.write(label, label.get_text())
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=120)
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


def _draw_sweep(axes: Any, records: list[dict[str, Any]]) -> None:
    """A colour for each combination of values, and a line for each seed."""
    groups: dict[str, dict[int, list[tuple[int, float | None]]]] = {}
    for record in records:
        label = ", ".join(f"{name}={value:g}" for name, value in record["sweep"].items())
        seeds = groups.setdefault(label or "evaluation, by seed", {})
        seeds.setdefault(record["seed"], []).append((record["step"], record["eval_return"]))
    for index, (label, seeds) in enumerate(groups.items()):
        for count, points in enumerate(seeds.values()):
            shown = label if not count and index < _MOST_LABELS else None
            axes.plot(*np.array(points, float).T, ".-", color=f"C{index}", alpha=0.8, label=shown)
