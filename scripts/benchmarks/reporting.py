"""What the tables, plots and verdicts of recorded runs share."""

import collections
import io
import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import scipy.stats
from matplotlib.figure import Figure

from benchmarks.records import Run
from benchmarks.tasks import CORES, Task

Cells = dict[str, list[Run]]  # each learner's runs, in the order of the seeds


class Row(NamedTuple):
    """Runs that can be compared with each other."""

    task: str
    minutes: float | None
    steps: int | None
    cores: int

    @property
    def limit(self) -> str:
        return f"{self.steps:,} steps" if self.steps else f"{self.minutes:g} minutes"


class Panel(NamedTuple):
    task: str
    cores: int
    figure: str  # "won", "score" or "return"
    cells: Cells


def label(run: Run) -> str:
    return f"{run.job.learner} {run.job.settings}".strip()


def learners(runs: list[Run], peers: Collection[str]) -> list[str]:
    return sorted(set(map(label, runs)), key=lambda name: (name in peers, name))


def grouped(runs: list[Run], tasks: Mapping[str, Task], peers: Collection[str]) -> dict[Row, Cells]:
    """In the order of `tasks`, and with the peers last."""
    order, rows = list(tasks), collections.defaultdict(dict)
    for run in sorted(
        runs, key=lambda x: (order.index(x.job.task), label(x) in peers, x.job.order)
    ):
        row = Row(run.job.task, run.job.minutes, run.job.steps, run.job.cores)
        rows[row].setdefault(label(run), []).append(run)
    return rows


def iqm(runs: list[Run]) -> float:
    return float(scipy.stats.trim_mean([run.score or 0 for run in runs], 0.25))


def why_not_judged(task: Task, runs: list[Run]) -> str:
    """Empty if these seeds of one learner ran as the task's target asks."""
    job = runs[0].job
    is_usual = {
        "seeds": len(runs) >= task.seeds,
        "cores": job.cores == CORES,
        "limit": job.minutes == task.minutes,
    }
    unusual = ", ".join(name for name, holds in is_usual.items() if not holds)
    return unusual and f"not the target's {unusual}"


def markdown(table: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in table]
    return "\n".join([lines[0], "|---" * len(table[0]) + "|", *lines[1:], ""])


def draw(panels: list[Panel], peers: Collection[str]) -> bytes:
    """A line for each seed, and a ring for its separate evaluation."""
    names = learners([x for panel in panels for own in panel.cells.values() for x in own], peers)
    columns = min(len(panels), 4)
    lines = math.ceil(len(panels) / columns)
    figure, legend = Figure((max(3 * columns, 6), 2.4 * lines + 0.8), layout="constrained"), {}
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(lines, columns, index + 1)
        runs = [run for own in panel.cells.values() for run in own]
        for run in runs:
            seconds, score, _ = np.reshape(run.curve, (-1, 3)).T
            style = ".--" if run.job.learner in peers else "-"
            colour = f"C{names.index(label(run))}"
            (legend[label(run)],) = axes.plot(seconds / 60, score, style, color=colour, alpha=0.8)
            if run.final_score is not None:
                ring = {"color": colour, "fillstyle": "none", "clip_on": False}
                axes.plot(seconds[-1] / 60, run.final_score, "o", **ring)
        cores = "1 core" if panel.cores == 1 else f"{panel.cores} cores"
        axes.set_title(f"{panel.task.removeprefix('mamujoco-')}, {cores}", fontsize=10)
        limits = (run.job.minutes or 0 for run in runs)
        axes.set_xlim(0, max(axes.dataLim.x1, *limits))  # a short run may overrun
        axes.set_ylabel(panel.figure)
        if panel.figure != "return":
            axes.set_ylim(-0.02, 1.02)
        axes.grid(alpha=0.3)
    figure.supxlabel("minutes of wall time, compilation included", fontsize=10)
    figure.legend([legend[x] for x in names], names, loc="outside upper center", ncols=3)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=100)
    return image.getvalue()
