"""Decide where copies of an outside env run: in this process, or in workers."""

import contextlib
import math
import os
import time
import warnings

import numpy as np

from maqac_envs.cores import usable_cores
from maqac_envs.hosted.lanes import STEP, Blueprint, Lanes, Order
from maqac_envs.hosted.workers import Workers

# A worker must have this much to do in each step, to earn its messages and the core that it may
# take from the learner.
_SECONDS_FOR_A_WORKER = 0.002
_TIMED_STEPS, _MOST_TIMED_SECONDS = 12, 0.2

Pool = Lanes | Workers


def open_pool(blueprint: Blueprint, count: int, workers: int | str) -> Pool:
    """`workers` is a number of processes, 0 for none, or "auto"."""
    if isinstance(workers, int):
        if workers:
            return Workers(blueprint, count, min(workers, count))
        return Lanes(blueprint, count)
    most = min(count, usable_cores()) if os.name == "posix" else 0
    processes = most > 1 and min(
        most, int(count * _step_seconds(blueprint) / _SECONDS_FOR_A_WORKER)
    )
    if processes > 1:
        try:
            return Workers(blueprint, count, processes)
        except Exception as error:
            warnings.warn(
                f"the env steps in this process, since a worker could not make it: {error}",
                stacklevel=1,
            )
    return Lanes(blueprint, count)


def _step_seconds(blueprint: Blueprint) -> float:
    """The median of a few steps of a copy of its own. Its errors are left for the run to meet."""
    seconds: list[float] = []
    with contextlib.suppress(Exception), contextlib.closing(Lanes(blueprint, 1)) as lanes:
        (game,), interface = lanes.games, blueprint.interface
        step, action = np.array([STEP]), interface.no_action()[None]
        answer = lanes.serve(Order(step, blueprint.blank(1).ticket, step, action))
        mask = np.asarray(answer.timestep.obs.action_mask)
        while len(seconds) < _TIMED_STEPS and math.fsum(seconds) < _MOST_TIMED_SECONDS:
            (actions,) = interface.to_env_actions(mask.argmax(-1) if action.ndim == 2 else action)
            start = time.perf_counter()
            outcome = game.step(actions)
            seconds.append(time.perf_counter() - start)
            if outcome.last:
                break
            answer = blueprint.answer([outcome], answer.ticket, 0)
            mask = np.asarray(answer.timestep.obs.action_mask)
    return float(np.median(seconds)) if seconds else 0
