"""Tables, a plot and verdicts, from the runs of the `discrete` measure."""

import collections
import io
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.stats
from matplotlib.figure import Figure

from benchmarks.bench import Result
from benchmarks.discrete_tasks import PEERS, TASKS, is_battle
from benchmarks.records import Run

_CORES, _SEEDS = 2, 3  # for which the targets are set
_SHARE_OF_TIME = 0.2  # of a peer's, in which we are to reach its last score


class _Row(NamedTuple):
    """Runs that can be compared with each other."""

    task: str
    minutes: float
    cores: int


class _Race(NamedTuple):
    row: _Row
    learner: str
    peer: str
    goal: float  # the IQM of the peer's last scores
    seconds: list[float]  # until each of our seeds had as much; infinite if it never had


def tables(runs: list[Run]) -> str:
    """Each cell is the IQM of the last scores, and then each seed's."""
    rows, learners = _grouped(runs), _learners(runs)
    scores = [["Task", "Minutes", "Cores", *learners]]
    for row, cells in rows.items():
        scores.append([*_heading(row), *(_cell(row.task, cells.get(x, [])) for x in learners)])
    races = [["Task", "Minutes", "Cores", "Peer", "Its score", "Learner", "Seconds to it", "Share"]]
    for row, learner, peer, goal, seconds in _races(rows):
        each = ", ".join(f"{x:.0f}" if x < math.inf else "never" for x in seconds)
        share = f"{max(seconds) / 60 / row.minutes:.2f}" if max(seconds) < math.inf else ""
        races.append([*_heading(row), peer, _score(row.task, goal), learner, each, share])
    return "\n".join(_markdown(table) for table in (scores, races) if len(table) > 1)


def results(runs: list[Run]) -> list[Result]:
    rows, found = _grouped(runs), []
    for row, cells in rows.items():
        task = TASKS.get(row.task)
        for learner, own in cells.items():
            if own[0].job.learner not in PEERS:
                name = f"`{row.task}`, {learner}, {row.minutes:g} minutes: IQM of {len(own)} seeds"
                is_usual = task and (row.minutes, row.cores) == (task.minutes, _CORES)
                note = "" if is_usual and len(own) >= _SEEDS else "not the target's conditions"
                found.append(Result(name, _iqm(own), at_least=task and task.target, note=note))
    for row, learner, peer, goal, seconds in _races(rows):
        name = f"`{row.task}`, {learner}: seconds to {peer}'s {goal:.0%}, slowest seed"
        slowest = max(seconds) if max(seconds) < math.inf else None
        found.append(Result(name, slowest, 60 * row.minutes, at_most=_SHARE_OF_TIME))
    return found


def draw(runs: list[Run]) -> bytes:
    """A panel for each row of the table, with a line for each seed."""
    rows, learners = _grouped(runs), _learners(runs)
    columns = min(len(rows), 4)
    lines = math.ceil(len(rows) / columns)
    figure, legend = Figure((max(3 * columns, 6), 2.4 * lines + 0.8), layout="constrained"), {}
    for index, (row, cells) in enumerate(rows.items()):
        axes = figure.add_subplot(lines, columns, index + 1)
        for learner, run in ((learner, run) for learner, own in cells.items() for run in own):
            seconds, score, _ = np.reshape(run.curve, (-1, 3)).T
            style = ".--" if run.job.learner in PEERS else "-"
            colour = f"C{learners.index(learner)}"
            (legend[learner],) = axes.plot(seconds / 60, score, style, color=colour, alpha=0.8)
        cores = "1 core" if row.cores == 1 else f"{row.cores} cores"
        axes.set_title(f"{row.task}, {cores}", fontsize=10)
        axes.set_xlim(0, max(row.minutes, axes.dataLim.x1))  # a short run may overrun
        axes.set_ylabel("won" if is_battle(row.task) else "return")
        if is_battle(row.task):
            axes.set_ylim(-0.02, 1.02)
        axes.grid(alpha=0.3)
    figure.supxlabel("minutes of wall time, compilation included", fontsize=10)
    figure.legend([legend[x] for x in learners], learners, loc="outside upper center", ncols=3)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=100)
    return image.getvalue()


def _label(run: Run) -> str:
    return f"{run.job.learner} {run.job.settings}".strip()


def _learners(runs: list[Run]) -> list[str]:
    return sorted(set(map(_label, runs)), key=lambda name: (name in PEERS, name))


def _grouped(runs: list[Run]) -> dict[_Row, dict[str, list[Run]]]:
    """In the order of `TASKS`, and of the seeds."""
    order = {task: index for index, task in enumerate(TASKS)}
    rows: dict[_Row, dict[str, list[Run]]] = collections.defaultdict(dict)
    for run in sorted(runs, key=lambda x: (order.get(x.job.task, len(order)), x.job)):
        row = _Row(run.job.task, run.job.minutes, run.job.cores)
        rows[row].setdefault(_label(run), []).append(run)
    return rows


def _races(rows: dict[_Row, dict[str, list[Run]]]) -> Iterator[_Race]:
    """Against a peer that won nothing, the race is to our first win."""
    for row, cells in rows.items():
        for peer in (name for name in PEERS if name in cells):
            goal = _iqm(cells[peer])
            for learner in (name for name in cells if name not in PEERS):
                seconds = [
                    next((t for t, won, _ in run.curve if won >= goal and won > 0), math.inf)
                    for run in cells[learner]
                ]
                yield _Race(row, learner, peer, goal, seconds)


def _iqm(runs: list[Run]) -> float:
    return float(scipy.stats.trim_mean([run.score or 0 for run in runs], 0.25))


def _cell(task: str, runs: list[Run]) -> str:
    if len(runs) < 2 or all(run.score is None for run in runs):
        return _score(task, runs[0].score) if runs else ""
    return f"{_score(task, _iqm(runs))} ({', '.join(_score(task, run.score) for run in runs)})"


def _score(task: str, value: float | None) -> str:
    if value is None:
        return "no update"
    return f"{value:.0%}" if is_battle(task) else f"{value:.2f}"


def _heading(row: _Row) -> list[str]:
    return [f"`{row.task}`", f"{row.minutes:g}", str(row.cores)]


def _markdown(table: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in table]
    return "\n".join([lines[0], "|---" * len(table[0]) + "|", *lines[1:], ""])
