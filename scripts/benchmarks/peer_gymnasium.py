"""Steps per second of Gymnasium's two vector envs, under random actions."""

import json
import os
import statistics
import sys
import time

import gymnasium


def rate(id: str, mode: str, count: int, seconds: float) -> float:
    options = {"terminate_when_unhealthy": False} if id.startswith("Ant") else {}
    envs = gymnasium.make_vec(id, count, vectorization_mode=mode, **options)
    envs.reset(seed=0)
    times: list[float] = []
    while sum(times) < seconds:
        actions, start = envs.action_space.sample(), time.perf_counter()
        envs.step(actions)
        times.append(time.perf_counter() - start)
    envs.close()
    return count / statistics.median(times)


if __name__ == "__main__":
    id, seconds = sys.argv[1], float(sys.argv[2])
    counts = {"sync": 256, "async": 4 * (os.cpu_count() or 1)}  # which has a process for each
    print(json.dumps({mode: rate(id, mode, count, seconds) for mode, count in counts.items()}))
