"""Tables, a plot and verdicts, from the runs of the `discrete` measure."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks import reporting
from benchmarks.bench import Result
from benchmarks.discrete_tasks import PEERS, TASKS, is_battle
from benchmarks.records import Run
from benchmarks.reporting import Row, iqm, markdown

_SHARE_OF_TIME = 0.2  # of a peer's, in which we are to reach its last score


class _Race(NamedTuple):
    row: Row
    learner: str
    peer: str
    goal: float  # the IQM of the peer's last scores
    seconds: list[float]  # until each of our seeds had as much; infinite if it never had


def tables(runs: list[Run]) -> str:
    """Each cell is the IQM of the last scores, and then each seed's."""
    rows, learners = reporting.grouped(runs, TASKS, PEERS), reporting.learners(runs, PEERS)
    scores = [["Task", "Minutes", "Cores", *learners]]
    for row, cells in rows.items():
        scores.append([*_heading(row), *(_cell(row.task, cells.get(x, [])) for x in learners)])
    races = [["Task", "Minutes", "Cores", "Peer", "Its score", "Learner", "Seconds to it", "Share"]]
    for row, learner, peer, goal, seconds in _races(rows):
        each = ", ".join(f"{x:.0f}" if x < math.inf else "never" for x in seconds)
        share = f"{max(seconds) / 60 / row.minutes:.2f}" if max(seconds) < math.inf else ""
        races.append([*_heading(row), peer, _score(row.task, goal), learner, each, share])
    return "\n".join(markdown(table) for table in (scores, races) if len(table) > 1)


def results(runs: list[Run]) -> list[Result]:
    rows, found = reporting.grouped(runs, TASKS, PEERS), []
    for row, cells in rows.items():
        task = TASKS[row.task]
        for learner, own in cells.items():
            if own[0].job.learner not in PEERS:
                name = f"`{row.task}`, {learner}, {row.limit}: IQM of {len(own)} seeds"
                note = reporting.why_not_judged(task, own)
                found.append(Result(name, iqm(own), at_least=task.target, note=note))
    for row, learner, peer, goal, seconds in _races(rows):
        name = f"`{row.task}`, {learner}: seconds to {peer}'s {goal:.0%}, slowest seed"
        slowest = max(seconds) if max(seconds) < math.inf else None
        found.append(Result(name, slowest, 60 * row.minutes, at_most=_SHARE_OF_TIME))
    return found


def draw(runs: list[Run]) -> bytes:
    """A panel for each row of the table, with a line for each seed."""
    panels = [
        reporting.Panel(row.task, row.cores, "won" if is_battle(row.task) else "return", cells)
        for row, cells in reporting.grouped(runs, TASKS, PEERS).items()
    ]
    return reporting.draw(panels, PEERS)


def _races(rows: dict[Row, dict[str, list[Run]]]) -> Iterator[_Race]:
    """Against a peer that won nothing, the race is to our first win."""
    for row, cells in rows.items():
        for peer in (name for name in PEERS if name in cells):
            goal = iqm(cells[peer])
            for learner in (name for name in cells if name not in PEERS):
                seconds = [
                    next((t for t, won, _ in run.curve if won >= goal and won > 0), math.inf)
                    for run in cells[learner]
                ]
                yield _Race(row, learner, peer, goal, seconds)


def _cell(task: str, runs: list[Run]) -> str:
    if len(runs) < 2 or all(run.score is None for run in runs):
        return _score(task, runs[0].score) if runs else ""
    return f"{_score(task, iqm(runs))} ({', '.join(_score(task, run.score) for run in runs)})"


def _score(task: str, value: float | None) -> str:
    if value is None:
        return "no update"
    return f"{value:.0%}" if is_battle(task) else f"{value:.2f}"


def _heading(row: Row) -> list[str]:
    return [f"`{row.task}`", row.limit.removesuffix(" minutes"), str(row.cores)]
