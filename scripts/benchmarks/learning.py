"""Measures of return against wall time."""

import collections
from collections.abc import Callable
from typing import Any

import scipy.stats

from benchmarks.bench import Bench, Finished, Result

# The best return on record for five CPU minutes of SBX. A bad seed of its must not flatter us.
_LEAST_GOAL = 2151


def default_return(bench: Bench) -> list[Result]:
    label = "maqac on HalfCheetah 2x3, local observations"
    details = _runs(bench, "return", label, 5, "--minutes", 5 * bench.scale)
    iqm = float(scipy.stats.trim_mean(details["returns"], 0.25))
    return [Result("`maqac train`, IQM return of 5 seeds", iqm, at_least=9000, details=details)]


def against_sbx(bench: Bench) -> list[Result]:
    name = "Seconds to the return of SBX's SAC, slowest of 3 seeds"
    if note := bench.missing("sbx"):
        return [Result(name, at_most=0.2, note=note)]
    peer = bench.peer("sbx", "sbx", 300 * bench.scale)
    curve = peer["curve"]
    seconds, goal = curve[-1][0], max(_LEAST_GOAL, *(value for _, value, _ in curve))
    flags = "--env", "mujoco-halfcheetah", "--minutes", bench.scale, "--eval-every", 30_000
    details = _runs(bench, "sbx", "maqac on HalfCheetah, one agent", 3, *flags)
    (ours,) = details["curves"].values()
    times = [next((t for t, value, _ in run if value >= goal), None) for run in ours]
    details["seconds"], details["curves"]["SBX's SAC on HalfCheetah, one agent"] = times, [curve]
    slowest = None if None in times else max(times)
    name = f"{name}: {goal:,.0f}, with SBX on {peer['device']}"
    return [Result(name, slowest, seconds, at_most=0.2, details=details)]


def split(env: str, *, target: float, as_sweep: bool) -> Callable[[Bench], list[Result]]:
    """`target` is for ten minutes a seed. A sweep's seeds share that time, which is harder."""

    def measure(bench: Bench) -> list[Result]:
        flags = "--env", env, "--minutes", 10 * bench.scale
        if as_sweep:
            run = bench.train(env, *flags, "--seeds", 3)
            details = _details(f"maqac on {env}, 3 seeds at once", [run])
        else:
            details = _runs(bench, env, f"maqac on {env}", 3, *flags)
        time = "that share 10 minutes" if as_sweep else "of 10 minutes each"
        name = f"`{env}`, lowest return of 3 seeds {time}"
        return [Result(name, min(details["returns"]), at_least=target, details=details)]

    return measure


def _runs(bench: Bench, name: str, label: str, seeds: int, *flags: Any) -> dict[str, Any]:
    """One command for each seed."""
    runs = [bench.train(f"{name}-seed{seed}", "--seed", seed, *flags) for seed in range(seeds)]
    return _details(label, runs)


def _details(label: str, runs: list[tuple[list[dict[str, Any]], Finished]]) -> dict[str, Any]:
    """A curve's points are seconds, return and steps."""
    curves = collections.defaultdict(list)
    for line in (line for lines, _ in runs for line in lines):
        if "failed" in line:
            raise ChildProcessError(f"seed {line['seed']}: {line['failed']}")
        curves[line["seed"]].append((line["wall_time"], line["eval_return"], line["step"]))
    return {
        "returns": [curve[-1][1] for curve in curves.values()],
        "steps": [curve[-1][2] for curve in curves.values()],
        "peak_gigabytes": max(finished.peak_bytes for _, finished in runs) / 1e9,
        "curves": {label: list(curves.values())},
    }
