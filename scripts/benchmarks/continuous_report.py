"""A table, a plot and verdicts, from the runs of the `continuous` measure."""

import collections
import dataclasses
import re
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from benchmarks import reporting
from benchmarks.bench import Result
from benchmarks.continuous_tasks import JUDGED, MEAN_SCORE, PEERS, SCORED, TASKS
from benchmarks.records import Run
from benchmarks.reporting import iqm, why_not_judged
from benchmarks.tasks import CORES, FIRST_SEED, Task

_HEADINGS = "Task", "Learner", "CPU, cores", "Minutes", "Steps", "IQM", "By seed", "Length"
_TRADE_WORDS = re.compile(r"\((R|TM)\)|\b(CPU|Processor|\d+-Core)\b|@")


class _Line(NamedTuple):
    cells: list[str]  # under `_HEADINGS`
    results: list[Result]  # its figure, and then its lowest seed if that has a target
    task: Task
    rows: list[list[Run]]  # the seeds of each task that it is made of


def tables(runs: list[Run]) -> str:
    """The limit of a row's runs is in bold. The other of minutes and steps is their mean."""
    lines = [[*line.cells, _target(line), _outcome(line)] for line in _lines(runs)]
    return reporting.markdown([[*_HEADINGS, "Target", "Outcome"], *lines])


def results(runs: list[Run]) -> list[Result]:
    return [result for line in _lines(runs) for result in line.results]


def draw(runs: list[Run]) -> bytes:
    """A panel for each task and number of cores, whatever the limits."""
    panels = collections.defaultdict(lambda: collections.defaultdict(list))
    for row, cells in reporting.grouped(runs, TASKS, PEERS).items():
        for learner, own in cells.items():
            panels[row.task, row.cores][learner] += own
    return reporting.draw(
        [
            reporting.Panel(task, cores, "score" if task in SCORED else "return", cells)
            for (task, cores), cells in panels.items()
        ],
        PEERS,
    )


def _lines(runs: list[Run]) -> Iterator[_Line]:
    scored = collections.defaultdict(lambda: collections.defaultdict(list))
    for row, cells in reporting.grouped(runs, TASKS, PEERS).items():
        for learner, own in cells.items():
            yield _line(row, learner, own)
            if row.task in SCORED:
                scored[learner][row.task].append(own)
    for learner, by_task in scored.items():
        if len(by_task) == len(SCORED):
            yield _mean_score(learner, [max(rows, key=_merit) for rows in by_task.values()])


def _merit(own: list[Run]) -> tuple[bool, int, float]:
    """The mean takes a task's row that follows the protocol, or its longest with enough seeds."""
    is_protocol = not why_not_judged(MEAN_SCORE, own)
    return is_protocol, min(len(own), MEAN_SCORE.seeds), own[0].job.steps or _steps_made(own)


def _steps_made(own: list[Run]) -> float:
    return fmean(run.curve[-1][2] for run in own)


def _line(row: reporting.Row, learner: str, own: list[Run]) -> _Line:
    task, name = TASKS[row.task], f"`{row.task}`, {learner}, {row.limit}"
    target, floor = (task.target, task.floor) if _is_judged(own) else (None, None)
    note = why_not_judged(task, own) if target else ""
    found = [Result(f"{name}: IQM of {len(own)} seeds", iqm(own), at_least=target, note=note)]
    if floor:
        lowest = min(run.score for run in own)
        found.append(Result(f"{name}: lowest seed", lowest, at_least=floor, note=note))
    figure = "{:.3f}" if row.task in SCORED else "{:,.1f}" if abs(iqm(own)) < 100 else "{:,.0f}"
    each, seeds = " / ".join(figure.format(run.score) for run in own), [x.job.seed for x in own]
    if seeds != list(range(FIRST_SEED, FIRST_SEED + len(own))):
        each += f" ({', '.join(map(str, seeds))})"
    steps = f"**{row.steps:,}**" if row.steps else f"{_steps_made(own):,.0f}"
    length = f"{fmean(run.final_length for run in own):,.0f}"
    heading = f"`{row.task}`", learner, _machine(own), _minutes(own), steps
    return _Line([*heading, figure.format(iqm(own)), each, length], found, task, [own])


def _mean_score(learner: str, tasks: list[list[Run]]) -> _Line:
    runs, mean = [run for own in tasks for run in own], fmean(map(iqm, tasks))
    name = "Mean of the scored tasks"
    note = max((why_not_judged(MEAN_SCORE, own) for own in tasks), key=len)
    target, note = (MEAN_SCORE.target, note) if _is_judged(runs) else (None, "")
    result = Result(f"{name}, {learner}", mean, at_least=target, note=note)
    cells = [name, learner, _machine(runs), _minutes(runs), "", f"{mean:.3f}", "", ""]
    return _Line(cells, [result], MEAN_SCORE, tasks)


def _is_judged(runs: list[Run]) -> bool:
    """The targets are for the tuned settings, and `--set` could even change the task."""
    return runs[0].job.learner == JUDGED and not runs[0].job.settings


def _is_in_budget(task: Task, own: list[Run]) -> bool:
    """A slower CPU may take longer over the steps that some seed has made in time."""
    minutes = own[0].job.minutes or min(run.seconds for run in own) / 60
    return minutes <= task.minutes and own[0].job.cores <= CORES


def _machine(runs: list[Run]) -> str:
    names = {" ".join(_TRADE_WORDS.sub("", run.cpu).split()) for run in runs}
    cores = map(str, sorted({run.job.cores for run in runs}))
    return f"{' + '.join(sorted(names))}, {' or '.join(cores)}"


def _minutes(runs: list[Run]) -> str:
    limit = runs[0].job.minutes
    if limit and all(run.job.minutes == limit for run in runs):
        return f"**{limit:g}**"
    return f"{fmean(run.seconds for run in runs) / 60:.1f}"


def _target(line: _Line) -> str:
    figures = [f"{x.at_least:,g}" for x in line.results if x.target]
    if figures:
        figures[0] += f" in {line.task.minutes:g} minutes"
    return ", no seed under ".join(figures)


def _outcome(line: _Line) -> str:
    """Enough seeds with another limit, or on other cores, can only have "reached" a target."""
    figure, holds = line.results[0], all(dataclasses.replace(x, note="").met for x in line.results)
    if not figure.target:
        return ""
    if min(map(len, line.rows)) < line.task.seeds:
        return "too few seeds"
    if not figure.note:
        return "met" if holds else "**missed**"
    if not holds:
        return "**not reached**"
    is_in_budget = all(_is_in_budget(line.task, own) for own in line.rows)
    return "reached" if is_in_budget else "reached, with more time or cores"
