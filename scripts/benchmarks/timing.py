"""What the worker processes share."""

import json
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax

from maqac import envs


def serve(functions: Mapping[str, Any]) -> None:
    """Call the function that the command line names, and print its result as JSON."""
    print(json.dumps(functions[sys.argv[1]](*json.loads(sys.argv[2]))))


def robot_of(env: Any) -> tuple[envs.Robot, int]:
    """The robot inside the wrappers, and how often they repeat an action."""
    repeats = 1
    while not isinstance(env, envs.Robot):
        env, repeats = env.env, repeats * getattr(env, "repeats", 1)
    return env, repeats


def in_turns(functions: dict[Any, Callable[[], Any]], seconds: float) -> dict[Any, float]:
    """Calls per second, from the median call. The first one, which compiles, is left out."""
    times: dict[Any, list[float]] = {name: [] for name in functions}
    for function in functions.values():
        jax.block_until_ready(function())
    end = time.monotonic() + seconds
    while time.monotonic() < end or not all(times.values()):
        for name, function in functions.items():
            start = time.perf_counter()
            jax.block_until_ready(function())
            times[name].append(time.perf_counter() - start)
    return {name: 1 / statistics.median(taken) for name, taken in times.items()}
