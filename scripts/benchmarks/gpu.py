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
        "A sweep": functools.partial(
            _sweep, out=bench.out, steps=8192 if is_rehearsal else 1_000_000
        ),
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
            Result(f"Seconds {what}, against training", spent[name], spent["training"])
            for name, what in [("evaluation", "waiting for evaluations"), ("saving", "saving")]
        ),
    ]


def _sweep(ask: Ask, scale: float, note: str, *, out: Path, steps: int) -> list[Result]:
    steps = max(int(steps * scale), 4096)
    one, eight = (ask("seeds_job", str(out / f"gpu-{n}-seeds"), n, steps) for n in (1, 8))
    name = f"Seconds from the first update to the end of {steps:,} steps, 8 seeds against one"
    details = {"one": one, "eight": eight}
    return [Result(name, eight["end"], one["end"], at_most=2, note=note, details=details)]


def _collecting(ask: Ask, scale: float, note: str, *, engine: str) -> list[Result]:
    name = f"Steps/s of collecting inside training, against bare {engine}"
    if (rates := ask("collecting_rates", engine, 5 * scale)) is None:
        return [Result(name, at_least=0.9, note='skipped: pip install "maqac[warp]"')]
    return [Result(name, rates["maqac"], rates["bare"], 0.9, note=note)]
