"""Decide where copies of an outside env run: in this process, or in workers."""

import contextlib
import os
import time
import warnings
from typing import Any

import jax
import numpy as np

from maqac_envs.cores import usable_cores
from maqac_envs.hosted.games import Game, Outcome
from maqac_envs.hosted.lanes import STEP, WAIT, Blueprint, Lanes, Order
from maqac_envs.hosted.workers import Workers

# A worker must have this much to do in each step, to earn its messages and the core that it may
# take from the learner.
_SECONDS_FOR_A_WORKER = 0.002
_TRIAL_STEPS = 8

Pool = Lanes | Workers


def open_pool(blueprint: Blueprint, count: int, workers: int | str) -> Pool:
    """`workers` is a number of processes, 0 for none, or "auto"."""
    if isinstance(workers, int):
        if workers:
            return Workers(blueprint, count, min(workers, count))
        return Lanes(blueprint, count)
    most = min(count, usable_cores()) if os.name == "posix" else 0
    if most > 1:
        with contextlib.closing(Lanes(blueprint, 1)) as alone:
            seconds = _timed(alone.games[0])
            played, again = (_trial(blueprint, alone, 1) for _ in range(2))
        processes = min(most, int(count * np.median(seconds or [0]) / _SECONDS_FOR_A_WORKER))
        expected = played if _is_same(played, again) else None
        if processes > 1 and (pool := _faithful_workers(blueprint, count, processes, expected)):
            return pool
    return Lanes(blueprint, count)


def _faithful_workers(
    blueprint: Blueprint, count: int, processes: int, expected: list[Any] | None
) -> Workers | None:
    """A worker imports the env afresh, and so misses what a script has registered or changed."""
    try:
        with contextlib.ExitStack() as stack:
            pool = stack.enter_context(contextlib.closing(Workers(blueprint, count, processes)))
            if expected is None or _is_same(expected, _trial(blueprint, pool, count)):
                stack.pop_all()
                return pool
        reason = "plays it differently"
    except Exception as error:
        reason = f"cannot play it: {error}"
    warnings.warn(f"the env steps in this process, since a worker {reason}", stacklevel=1)
    return None


def _trial(blueprint: Blueprint, pool: Pool, count: int) -> list[Any]:
    """The arrays of a few timesteps of the first copy."""
    answer, played = blueprint.blank(count), []
    command = np.where(np.arange(count) == 0, STEP, WAIT)
    for _ in range(_TRIAL_STEPS):
        mask = np.asarray(answer.timestep.obs.action_mask)
        action = mask.argmax(-1) if blueprint.interface.spec().discrete else mask / np.float32(2)
        answer = pool.serve(Order(command, answer.ticket, np.zeros(count, np.int32), action))
        played += [x[0] for x in jax.tree.leaves(answer.timestep)]
    return played


def _timed(game: Game) -> list[float]:
    """A list that gets the seconds of each of the game's steps, without the reading of them."""
    seconds, step = list[float](), game.step

    def timed(actions: Any) -> Outcome:
        start = time.perf_counter()
        outcome = step(actions)
        seconds.append(time.perf_counter() - start)
        return outcome

    game.step = timed  # type: ignore[method-assign]
    return seconds


def _is_same(one: list[Any], other: list[Any]) -> bool:
    return all(
        np.allclose(x, y, atol=1e-6, equal_nan=True) for x, y in zip(one, other, strict=True)
    )
