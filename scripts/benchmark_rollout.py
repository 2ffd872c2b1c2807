"""Compare `maqac.rollout.rollout` with `mujoco.rollout` on all usable cores, at 1x and 10x size."""

import concurrent.futures
import importlib.resources
import multiprocessing
import resource
import statistics
import sys
import time

import jax
import mujoco
import mujoco.rollout
import numpy as np

from maqac.rollout import rollout
from maqac_envs.cores import usable_cores

# Gymnasium's robot, nbatch, nstep, and how many times each contender runs.
CASES = [
    ("inverted_pendulum", 256, 100, 15),
    ("inverted_pendulum", 2560, 100, 5),
    ("inverted_pendulum", 256, 1000, 5),
    ("ant", 64, 100, 15),
    ("ant", 640, 100, 3),
]


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def measure(case: tuple[str, int, int, int]) -> str:
    robot, nbatch, nstep, repeats = case
    assets = importlib.resources.files("gymnasium") / "envs" / "mujoco" / "assets"
    model = mujoco.MjModel.from_xml_path(str(assets / f"{robot}.xml"))
    state = np.concatenate([[0], model.qpos0, np.zeros(model.nv)])
    control = np.random.default_rng(0).uniform(-1, 1, (nbatch, nstep, model.nu))
    on_device = jax.block_until_ready(jax.device_put(control))

    rollout(model, state)
    base = peak_megabytes()
    results = sum(x.nbytes for x in jax.block_until_ready(rollout(model, state, control))) / 1e6
    memory = peak_megabytes() - base

    # MuJoCo at its best: the pool and each thread's MjData are made once, outside the timing.
    nthread = usable_cores()
    data = [mujoco.MjData(model) for _ in range(nthread)]
    jitted = jax.jit(lambda control: rollout(model, state, control)).lower(on_device).compile()
    with mujoco.rollout.Rollout(nthread=nthread) as pool:
        contenders = [
            lambda: pool.rollout(model, data, state, control),
            lambda: rollout(model, state, control),
            lambda: jitted(on_device),
        ]
        rounds = [[seconds(run) for run in contenders] for _ in range(repeats)]
    theirs, plain, compiled = (statistics.median(times) for times in zip(*rounds, strict=True))
    return (
        f"| {robot} | {nbatch:,} x {nstep:,} | {nthread} | {theirs:.3f} | {plain:.3f} "
        f"| {theirs / plain:.2f} | {theirs / compiled:.2f} | {results:.1f} | {memory:.1f} |"
    )


def seconds(run) -> float:
    start = time.perf_counter()
    jax.block_until_ready(run())
    return time.perf_counter() - start


if __name__ == "__main__":
    print(
        "| Model | nbatch x nstep | Threads | mujoco.rollout, s | maqac, s | Throughput ratio "
        "| Ratio under jit | Results, MB | Rise in peak memory, MB |\n" + "|---" * 9 + "|"
    )
    # A new process for each size, since a process's peak memory never falls.
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as processes:
        for line in processes.map(measure, CASES):
            print(line, flush=True)
