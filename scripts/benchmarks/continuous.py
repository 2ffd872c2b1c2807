"""Return against wall time on MaMuJoCo, for us and for HARL, and the scored MuJoCo tasks.

A run's own evaluations only draw its curve. Its score is from other episodes, played afterwards.
"""

import dataclasses
import math

import numpy as np

from benchmarks import continuous_report, suites
from benchmarks.bench import Bench
from benchmarks.continuous_tasks import PEERS, SCORED, TASKS
from benchmarks.records import Job, Run

_FINAL_EPISODES, _CURVE_EPISODES = 20, 3
_INTERVALS = 6  # between the points of a curve that are kept
_EVAL_EVERY = 200_000  # steps, if it is not known how many there will be


def _run(bench: Bench, job: Job) -> Run:
    metric, key = ("eval_score", "score") if job.task in SCORED else ("eval_return", "return_mean")
    every = math.ceil(job.steps / _INTERVALS) if job.steps else _EVAL_EVERY
    flags = "--eval-episodes", _CURVE_EPISODES, "--eval-every", every
    run = suites.train(bench, job, TASKS[job.task], metric, *flags)
    final = bench.evaluate(suites.folder(job), _FINAL_EPISODES)
    return _scored(run, final[key], final["length_mean"])


def _run_peer(bench: Bench, job: Job) -> Run:
    split = job.task.removeprefix("mamujoco-")
    sizes = _INTERVALS, _CURVE_EPISODES, _FINAL_EPISODES
    found, finished = bench.run_peer("harl", "harl", split, job.seed, 60 * job.minutes, *sizes)
    trained = dataclasses.replace(finished, seconds=found["curve"][-1][0])  # without its scoring
    run = suites.run_of(job, found["curve"], trained)
    return _scored(run, found["return_mean"], found["length_mean"])


def _scored(run: Run, score: float | None, length: float) -> Run:
    """With its final score, and with few points, which include the first and the last."""
    if score is None or not math.isfinite(score):
        raise ChildProcessError("its final score is not a number")
    digits = 4 if run.job.task in SCORED else 1
    kept = np.unique(np.linspace(0, len(run.curve) - 1, _INTERVALS + 1).round().astype(int))
    curve = [[t, round(value, digits), steps] for t, value, steps in (run.curve[i] for i in kept)]
    final = {"final_score": round(score, digits), "final_length": round(length, 1)}
    return dataclasses.replace(run, curve=curve, **final)


SUITE = suites.Suite(
    "continuous",
    TASKS,
    _run,
    peers=PEERS,
    peer_venv="harl",
    peers_play=lambda task: task not in SCORED,
    run_peer=_run_peer,
    reporter=continuous_report,
)
