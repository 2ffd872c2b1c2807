"""Wins against wall time on SMAX, and the return on simple spread, for us and for JaxMARL."""

import argparse
import itertools
import math
import sys
from pathlib import Path
from typing import Any

from benchmarks import discrete_report, records
from benchmarks.bench import Bench, Result
from benchmarks.discrete_tasks import PEERS, TASKS, is_battle
from benchmarks.records import Job, Run
from maqac_envs.cores import usable_cores
from maqac_envs.files import write_atomically

_DEFAULT = "default"
_EPISODES = 256


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("discrete and discrete-report").add_argument
    add(
        "--record",
        type=Path,
        metavar="FILE",
        help="the runs so far, which are skipped and added to (default: discrete.json in --out)",
    )
    add("--tasks", nargs="+", choices=TASKS, default=[*TASKS], metavar="ID", help="(default: all)")
    add(
        "--learners",
        nargs="+",
        default=[_DEFAULT, *PEERS],
        metavar="NAME",
        help=f"any --algo; {_DEFAULT} for each task's own; {' or '.join(PEERS)} (default: the "
        "last three)",
    )
    add("--seeds", nargs="+", type=int, default=[901, 902, 903], metavar="K", help="%(default)s")
    add("--minutes", type=_minutes, metavar="M", help="of each run (default: the task's own)")
    add(
        "--set",
        nargs="+",
        type=_setting,
        default=[],
        metavar="NAME=VALUE",
        help="settings of our learners, such as memory=gru or share_actor=false",
    )


def measure(bench: Bench, chosen: argparse.Namespace) -> list[Result]:
    path, problems = _path(bench, chosen), []
    path.parent.mkdir(parents=True, exist_ok=True)
    missing = bench.missing("jaxmarl")
    if missing and PEERS.keys() & chosen.learners:
        problems.append(Result("JaxMARL's learners", note=missing))
    for job in _jobs(bench, chosen):
        if missing and job.learner in PEERS:
            continue
        with records.claim(path, job) as is_free:
            name = f"{job.task}, {job.learner}, seed {job.seed}"
            print(f"{'Training' if is_free else 'Skipping'} {name}", file=sys.stderr, flush=True)
            try:
                if is_free:
                    records.add(path, _run(bench, job))
            except ChildProcessError as error:
                print(f"Failed: {error}", file=sys.stderr, flush=True)
                problems.append(Result(name, note=f"failed: {error}"))
    return report(bench, chosen) + problems


def report(bench: Bench, chosen: argparse.Namespace) -> list[Result]:
    """Write `discrete.md` and `discrete.png` from the file of runs alone."""
    path = _path(bench, chosen)
    if not (runs := records.read(path)):
        return [Result("Discrete tasks", note=f"skipped: {path} has no runs")]
    write_atomically(bench.out / "discrete.md", discrete_report.tables(runs).encode())
    write_atomically(bench.out / "discrete.png", discrete_report.draw(runs))
    return discrete_report.results(runs)


def _path(bench: Bench, chosen: argparse.Namespace) -> Path:
    return chosen.record or bench.out / "discrete.json"


def _jobs(bench: Bench, chosen: argparse.Namespace) -> list[Job]:
    """Seed after seed, so that a benchmark that is cut short has covered every task."""
    defaults, jobs = {}, []
    if _DEFAULT in chosen.learners:
        defaults = bench.ours("default_learners", {x: TASKS[x].options for x in chosen.tasks})
    settings = " ".join(f"{name}={value}" for name, value in sorted(dict(chosen.set).items()))
    for seed, learner, task in itertools.product(chosen.seeds, chosen.learners, chosen.tasks):
        if learner not in PEERS or is_battle(task):
            name = defaults[task] if learner == _DEFAULT else learner
            minutes = float((chosen.minutes or TASKS[task].minutes) * bench.scale)
            given = "" if learner in PEERS else settings
            jobs.append(Job(task, name, given, seed, minutes, usable_cores()))
    return list(dict.fromkeys(jobs))


def _run(bench: Bench, job: Job) -> Run:
    if job.learner in PEERS:
        arguments = PEERS[job.learner], job.task.removeprefix("smax-"), job.seed, 60 * job.minutes
        curve, finished = bench.run_peer("jaxmarl", "jaxmarl_wins", *arguments)
    else:
        folder = f"{job.task}-{job.learner}-seed{job.seed}".replace(":", "-")
        lines, finished = bench.train(folder, *_flags(job))
        score = "eval_win" if is_battle(job.task) else "eval_return"
        curve = [(line["wall_time"], line[score], line["step"]) for line in lines]
    curve = [[round(seconds, 1), round(value, 4), steps] for seconds, value, steps in curve]
    return Run(job, curve, round(finished.peak_bytes / 1e9, 2))


def _flags(job: Job) -> list[Any]:
    flags = ["--env", job.task, "--algo", job.learner, "--seed", job.seed]
    flags += ["--minutes", job.minutes, "--eval-episodes", _EPISODES]
    for name, value in TASKS[job.task].options.items():
        flags += ["--env-option", f"{name}={value}"]
    for name, value in map(_setting, job.settings.split()):
        flag = name.replace("_", "-")
        flags.append({"true": f"--{flag}", "false": f"--no-{flag}"}.get(value, f"--{flag}={value}"))
    return flags


def _setting(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value or len(text.split()) > 1:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, like memory=gru, not {text!r}")
    return name.replace("-", "_"), value.lower() if value in ("True", "False") else value


def _minutes(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
    return float(text)
