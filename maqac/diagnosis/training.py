"""Check that a short run learns, resumes, and gives the same result twice."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from maqac.diagnosis.findings import Finding, finding
from maqac.runs.loading import load
from maqac.runs.storage.position import Record
from maqac.runs.training import train
from maqac.training.policy import Policy

_STEPS = 32_000
_JOB: dict[str, Any] = {
    "env": "mamujoco-reacher-2x1",
    "gamma": 0.95,
    "warmup_steps": 1600,
    "eval_every": _STEPS // 2,
    "eval_episodes": 64,
}
_GOAL = -9.5  # an untrained policy gets about -11.5, and a good one -4


class _Run(NamedTuple):
    policy: Policy
    lines: list[Record]  # the evaluations of this call, without their times


def check() -> Iterator[Finding]:
    """On the engine and the preset that `maqac train` picks here."""
    with tempfile.TemporaryDirectory() as scratch:
        whole = _train(Path(scratch, "whole"), _STEPS)
        first, last = (whole.lines[at]["eval_return"] for at in (0, -1))
        has_learned = last > _GOAL
        yield finding(
            "training",
            "passed" if has_learned else "failed",
            f"Reacher's return went from {first:.1f} to {last:.1f} in {_STEPS:,} steps"
            + ("" if has_learned else f", and should pass {_GOAL:g}"),
        )
        folder = Path(scratch, "stopped")
        half = _train(folder, _STEPS // 2)
        is_repeatable = half.lines == whole.lines[: len(half.lines)]
        yield _resuming(folder, half, whole if is_repeatable else None)
        yield _repeating(Path(scratch), is_repeatable)


def _resuming(folder: Path, half: _Run, whole: _Run | None) -> Finding:
    """`whole` is the run that never stopped, if runs can be compared on this machine."""
    name = "save and resume"
    if not _are_equal(load(folder), half.policy):
        return finding(name, "failed", "the policy that was read differs from the one saved")
    rest = _train(folder, _STEPS, resume=True)
    if whole is None:
        reached = rest.lines[-1]["eval_return"]
        message = f"the weights were read back exactly, and the resumed run reached {reached:.1f}"
        return finding(name, "passed" if reached > _GOAL else "failed", message)
    if _are_equal(rest.policy, whole.policy):
        return finding(name, "passed", "a resumed run ended bit for bit like an unbroken one")
    return finding(name, "failed", "a resumed run ended with other weights than an unbroken one")


def _repeating(scratch: Path, is_repeatable: bool) -> Finding:
    name = "same seed twice"
    if is_repeatable:
        return finding(name, "passed", "both runs gave the same losses and returns")
    one, other = (_train(scratch / x, _STEPS // 4, deterministic=True) for x in ("one", "other"))
    if _are_equal(one.policy, other.policy):
        return finding(name, "warning", "the runs agree only with --deterministic")
    return finding(name, "failed", "the runs differ, also with --deterministic")


def _train(out: Path, steps: int, **options: Any) -> _Run:
    lines: list[Record] = []
    result = train(out=out, steps=steps, progress=False, callback=lines.append, **_JOB, **options)
    return _Run(result.policy, [line | {"wall_time": None} for line in lines])


def _are_equal(one: Policy, other: Policy) -> bool:
    first, second = (jax.tree.leaves((x.learner, x.normalizer)) for x in (one, other))
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))
