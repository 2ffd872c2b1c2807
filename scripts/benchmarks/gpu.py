"""The accelerator's targets, in under ten minutes. On a CPU it is a rehearsal, and not judged."""

import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, Result

_SECONDS = 570  # which leaves the rest of ten minutes for starting and for the report
_GOALS = {10_000: 60, 12_000: 30}  # returns, and the seconds after the first update to reach them

Ask = Callable[..., Any]


def measure(bench: Bench) -> list[Result]:
    """A part that fails or runs out of time is reported, and the others still count."""
    deadline, results = time.monotonic() + _SECONDS, []
    machine = bench.ours("machine")
    is_rehearsal = machine["device"] == "cpu"
    parts = {
        "The main job": functools.partial(_main_job, out=bench.out / "gpu-main-job"),
        "A sweep": _sweep,
        "Collecting on mjx": functools.partial(_collecting, engine="mjx"),
        "Collecting on warp": functools.partial(_collecting, engine="warp"),
    }
    with tempfile.TemporaryDirectory() as cache:

        def ask(worker: str, *arguments: Any) -> Any:
            left = deadline - time.monotonic()
            return bench.ours(
                worker, *arguments, cache=Path(cache), script="gpu_workers.py", timeout=left
            )

        for name, part in parts.items():
            try:
                results += part(ask, bench.scale, "rehearsal on a CPU" if is_rehearsal else "")
            except ChildProcessError as error:
                results.append(Result(name, note=f"failed: {error}"))
    return results


def seconds_to(goal: float, curve: list[list[float]]) -> float | None:
    return next((seconds for seconds, value, _ in curve if value >= goal), None)


def _main_job(ask: Ask, scale: float, note: str, *, out: Path) -> list[Result]:
    run = ask("main_job", str(out), max(_GOALS.values()) * scale)
    curve, spent = run["curve"], run["seconds"]
    return [
        *(
            Result(
                f"Seconds from the first update to a return of {goal:,}",
                seconds_to(goal, curve),
                at_most=limit,
                note=note,
            )
            for goal, limit in _GOALS.items()
        ),
        Result(f"Return after {curve[-1][0]:.0f} s and {curve[-1][2]:,} steps", curve[-1][1]),
        Result("Seconds to the first update", run["start"], details=run),
        *(
            Result(f"Seconds {what}, against training", spent.get(name, 0), spent["training"])
            for name, what in [("evaluation", "waiting for evaluations"), ("saving", "saving")]
        ),
    ]


def _sweep(ask: Ask, scale: float, note: str) -> list[Result]:
    seconds = ask("sweep_seconds", 10 * scale)
    name = "Seconds for a million steps of each of 8 seeds in a sweep, against one seed"
    return [Result(name, seconds["8"], seconds["1"], at_most=2, note=note)]


def _collecting(ask: Ask, scale: float, note: str, *, engine: str) -> list[Result]:
    name = f"Steps/s of collecting inside training, against bare {engine}"
    if (rates := ask("collecting_rates", engine, 5 * scale)) is None:
        return [Result(name, at_least=0.9, note='skipped: pip install "maqac[warp]"')]
    return [Result(name, rates["maqac"], rates["bare"], 0.9, note=note)]
