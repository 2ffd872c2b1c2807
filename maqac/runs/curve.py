"""The learning curve."""

import io
from typing import Any

import numpy as np


def draw_curve(records: list[dict[str, Any]], title: str, unit: str) -> bytes:
    """A PNG of the evaluation and training returns against steps, which count `unit`."""
    # Imported here because it takes a second, which `maqac eval` and errors need not wait for.
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    steps, mean, spread, training = (
        np.array([record.get(name) for record in records], float)
        for name in ("step", "eval_return", "eval_return_std", "episode_return")
    )
    figure = Figure(figsize=(7, 4))
    figure.subplots_adjust(left=0.12, right=0.97, bottom=0.13, top=0.91)
    axes = figure.subplots()
    axes.plot(steps, mean, marker="o", markersize=4, label="evaluation (mean ± s.d. of episodes)")
    axes.fill_between(steps, mean - spread, mean + spread, alpha=0.2, linewidth=0)
    if (known := np.isfinite(training)).any():
        axes.plot(steps[known], training[known], ".--", label="training (with exploration)")
    axes.set(title=title, xlabel=unit, ylabel="episode return")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    axes.legend()
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=120)
    return image.getvalue()
