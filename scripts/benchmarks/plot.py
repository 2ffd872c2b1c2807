"""Return against wall time, with a line for each seed."""

import io

import numpy as np
from matplotlib.figure import Figure

from benchmarks.bench import Result


def draw_returns(results: list[Result]) -> bytes:
    groups = {name: x for result in results for name, x in result.details.get("curves", {}).items()}
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for index, (name, curves) in enumerate(groups.items()):
        for seed, curve in enumerate(curves):
            seconds, returns, _ = np.array(curve, float).T
            axes.plot(seconds, returns, color=f"C{index}", alpha=0.8, label=None if seed else name)
    axes.set(xlabel="seconds of wall time, compilation included", ylabel="evaluation return")
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    axes.legend()
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=120)
    return image.getvalue()
