"""Show that the replay is never copied: time per add and peak memory, from 1e4 to 1e7 rows."""

import concurrent.futures
import multiprocessing
import resource
import sys
import time

import jax

from maqac import envs, rollout

ENVS, ADDS = 32, 2000


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def measure(size: int) -> str:
    key = jax.random.key(0)
    env = envs.make("mamujoco-halfcheetah-2x3", engine="c")
    collector = rollout.Collector(env, num_envs=ENVS)
    _, row = collector.step(
        key, collector.init(key), lambda key, obs: envs.random_action(key, env.spec, obs)
    )
    add = jax.jit(rollout.Replay.add, donate_argnums=0)
    base = peak_megabytes()

    replay = jax.block_until_ready(add(rollout.Replay.empty(row, size=size), row))
    start = time.perf_counter()
    for _ in range(ADDS):
        replay = add(replay, row)
    jax.block_until_ready(replay)
    microseconds = (time.perf_counter() - start) / ADDS * 1e6
    buffer = sum(x.nbytes for x in jax.tree.leaves(replay)) / 1e6
    return f"| {size:,} | {microseconds:.0f} | {buffer:,.0f} | {peak_megabytes() - base:,.0f} |"


if __name__ == "__main__":
    print("| Rows | µs per add | Replay, MB | Rise in peak host memory, MB |\n|---|---|---|---|")
    # A new process for each size, since a process's peak memory never falls.
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        print(*pool.map(measure, [10**4, 10**5, 10**6, 10**7]), sep="\n")
