"""Train tasks, learners and seeds into a record that survives an interruption, and report it."""

import argparse
import dataclasses
import itertools
import math
import platform
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmarks import records
from benchmarks.bench import Bench, Finished, Result
from benchmarks.records import Job, Run
from benchmarks.tasks import FIRST_SEED, Task
from maqac_envs.cores import usable_cores
from maqac_envs.files import write_atomically

_DEFAULT = "default"
_CPU_DESCRIPTION = Path("/proc/cpuinfo")


@dataclasses.dataclass(frozen=True)
class Suite:
    name: str  # of the measure, and of its files
    tasks: Mapping[str, Task]
    run: Callable[[Bench, Job], Run]  # one of our learners
    peers: Collection[str]
    peer_venv: str
    peers_play: Callable[[str], bool]  # this task
    run_peer: Callable[[Bench, Job], Run]
    reporter: ModuleType  # with `tables`, `draw` and `results`, each a function of the runs


def add_arguments(parser: argparse.ArgumentParser, suites: Sequence[Suite]) -> None:
    group = parser.add_argument_group(f"{', '.join(x.name for x in suites)} and their reports")
    add, limit = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add(
        "--record",
        type=Path,
        metavar="FILE",
        help="the runs so far, which are skipped and added to (default: runs/MEASURE.json)",
    )
    add("--tasks", nargs="+", default=[], metavar="ID", help="(default: all of the measure's)")
    peers = ", ".join(peer for suite in suites for peer in suite.peers)
    add(
        "--learners",
        nargs="+",
        metavar="NAME",
        help=f"any --algo; {_DEFAULT} for each task's own; or a peer: {peers} (default: "
        f"{_DEFAULT} and the measure's peers)",
    )
    add(
        "--seeds",
        nargs="+",
        type=int,
        metavar="K",
        help=f"(default: from {FIRST_SEED} on, the 3 or 5 that the task's target is for)",
    )
    limit("--minutes", type=_minutes, metavar="M", help="of each run (default: the task's own)")
    limit("--steps", type=_steps, metavar="N", help="of each of our runs, in place of minutes")
    add(
        "--set",
        nargs="+",
        type=_setting,
        default=[],
        metavar="NAME=VALUE",
        help="settings of our learners, such as memory=gru or share_actor=false",
    )


def prepare_record(chosen: argparse.Namespace, suite: Suite) -> None:
    """Raise ValueError before anything trains, if the file of runs will not do for the measures."""
    path = record_path(chosen, suite)
    if suite.name in chosen.measures:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ValueError(f"cannot make the folder of {path}: {error.strerror}") from error
    elif f"{suite.name}-report" not in chosen.measures:
        return
    elif not path.exists():
        raise ValueError(f"{path} does not exist; name the file of runs with --record")
    records.read(path)


def require_tasks(tasks: Sequence[str], suites: Sequence[Suite]) -> None:
    known = [task for suite in suites for task in suite.tasks]
    if suites and (unknown := [task for task in tasks if task not in known]):
        raise ValueError(f"unknown task {unknown[0]!r}; choose from {', '.join(known)}")


def record_path(chosen: argparse.Namespace, suite: Suite) -> Path:
    """Not in `--out`, which is new each time, so that the same command goes on where it stopped."""
    return chosen.record or Path("runs", f"{suite.name}.json")


def measure(bench: Bench, chosen: argparse.Namespace, suite: Suite) -> list[Result]:
    path, problems = record_path(chosen, suite), {}
    no_peers = bench.missing(suite.peer_venv)
    if chosen.steps:
        no_peers = "skipped: a peer is given minutes, not steps"
    for job in _jobs(bench, chosen, suite):
        is_peer = job.learner in suite.peers
        if is_peer and no_peers:
            problems[job.learner] = no_peers
            continue
        with records.claim(path, job) as is_free:
            name = f"{job.task}, {job.learner}, seed {job.seed}"
            print(f"{'Training' if is_free else 'Skipping'} {name}", file=sys.stderr, flush=True)
            try:
                if is_free:
                    records.add(path, (suite.run_peer if is_peer else suite.run)(bench, job))
            except ChildProcessError as error:
                print(f"Failed: {error}", file=sys.stderr, flush=True)
                problems[name] = f"failed: {error}"
    return report(bench, chosen, suite) + [Result(name, note=x) for name, x in problems.items()]


def report(bench: Bench, chosen: argparse.Namespace, suite: Suite) -> list[Result]:
    """Write the tables and the plot from the file of runs alone."""
    path = record_path(chosen, suite)
    if not (runs := [run for run in records.read(path) if run.job.task in suite.tasks]):
        return [Result(f"{suite.name.title()} tasks", note=f"skipped: {path} has no runs of them")]
    write_atomically(bench.out / f"{suite.name}.md", suite.reporter.tables(runs).encode())
    write_atomically(bench.out / f"{suite.name}.png", suite.reporter.draw(runs))
    return suite.reporter.results(runs)


def folder(job: Job) -> str:
    return f"{job.task}-{job.learner}-seed{job.seed}".replace(":", "-")


def train(bench: Bench, job: Job, task: Task, metric: str, *evaluation: Any) -> Run:
    """One `maqac train` with the flags of its `evaluation`, and with `metric` as its curve."""
    flags = ["--env", job.task, "--algo", job.learner, "--seed", job.seed]
    flags += ["--steps", job.steps] if job.steps else ["--minutes", job.minutes]
    flags += evaluation
    for name, value in task.options.items():
        flags += ["--env-option", f"{name}={value}"]
    for name, value in map(_setting, job.settings.split()):
        flag = name.replace("_", "-")
        flags.append({"true": f"--{flag}", "false": f"--no-{flag}"}.get(value, f"--{flag}={value}"))
    lines, finished = bench.train(folder(job), *flags)
    return run_of(job, [(x["wall_time"], x[metric], x["step"]) for x in lines], finished)


def run_of(job: Job, curve: Sequence[Sequence[float]], finished: Finished) -> Run:
    points = [[round(seconds, 1), round(value, 4), steps] for seconds, value, steps in curve]
    return Run(job, points, round(finished.peak_bytes / 1e9, 2), cpu(), round(finished.seconds, 1))


def cpu() -> str:
    """The model's name. A virtual machine may give its brand alone, so then its numbers too."""
    text = _CPU_DESCRIPTION.read_text() if _CPU_DESCRIPTION.exists() else ""
    found = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*\S)", text, re.MULTILINE))
    name = found.get("model name") or platform.processor() or platform.machine()
    if "cpu family" in found and "model" in found and not re.search(r"\d", name):
        name += f" {found['cpu family']}/{found['model']}"
    return name


def _jobs(bench: Bench, chosen: argparse.Namespace, suite: Suite) -> list[Job]:
    """Seed after seed, so that a benchmark that is cut short has covered every task."""
    tasks = {id: suite.tasks[id] for id in chosen.tasks or suite.tasks if id in suite.tasks}
    learners, defaults, jobs = chosen.learners or [_DEFAULT, *suite.peers], {}, []
    if _DEFAULT in learners:
        defaults = bench.ours("default_learners", {id: x.options for id, x in tasks.items()})
    settings = " ".join(f"{name}={value}" for name, value in sorted(dict(chosen.set).items()))
    steps = chosen.steps and math.ceil(chosen.steps * bench.scale)
    seeds = chosen.seeds or range(
        FIRST_SEED, FIRST_SEED + max(x.seeds for x in suite.tasks.values())
    )
    for seed, learner, (id, task) in itertools.product(seeds, learners, tasks.items()):
        is_peer, is_wanted = learner in suite.peers, chosen.seeds or seed < FIRST_SEED + task.seeds
        if is_wanted and (not is_peer or suite.peers_play(id)):
            name = defaults[id] if learner == _DEFAULT else learner
            minutes = None if steps else float((chosen.minutes or task.minutes) * bench.scale)
            given = "" if is_peer else settings
            jobs.append(Job(id, name, given, seed, minutes, usable_cores(), steps))
    return list(dict.fromkeys(jobs))


def _setting(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value or len(text.split()) > 1:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, like memory=gru, not {text!r}")
    return name.replace("-", "_"), value.lower() if value in ("True", "False") else value


def _minutes(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
    return float(text)


def _steps(text: str) -> int:
    if not (float(text) > 0 and float(text).is_integer()):
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, like 2e6, not {text}")
    return int(float(text))
