"""Refuse a run that cannot fit, before the operating system kills it."""

import contextlib
from pathlib import Path

import jax
import psutil

from maqac.trainer import Trainer, input_views
from maqac_envs.types import ArrayTree
from maqac_rollout.history import History
from maqac_rollout.views import look_back

# What a process holds beyond the replay, mostly for compiling.
_HOST_OVERHEAD = 2**29
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def require_memory(trainer: Trainer, share: float = 1) -> None:
    """Raise ValueError if the replay, the batches or the networks exceed the free memory.

    That memory must hold `share` of a run: more than 1 in a sweep, less if devices divide it.
    """
    # Traced at the smallest size, since an absurd one would overflow the trace's own indices.
    rows = trainer.n_step + 1 + look_back(input_views(trainer))
    tiny = trainer.replace(num_envs=1, replay_size=rows, warmup_steps=0, data=None)
    state = jax.eval_shape(lambda: tiny._fresh(jax.random.key(0)))
    row_bytes, free = _bytes(state.replay.rows) / rows, free_bytes()
    if (networks := _bytes(state.learner) * max(share, 1)) > free:
        raise ValueError(
            f"the networks need {networks / 1e9:,.1f} GB of memory, but "
            f"{free / 1e9:,.1f} GB are free; lower their width or depth"
        )
    sampled_rows = 2 * trainer.batch_size * trainer.updates_per_step
    sampled_bytes = row_bytes
    if state.collector.history is not None:  # a sampled row carries its whole window
        seen = jax.eval_shape(jax.vmap(History.observation), state.collector.history)
        sampled_bytes = _bytes(seen)
    for name, value, needed in [
        ("replay_size", trainer.replay_size, share * trainer.replay_size * row_bytes),
        ("batch_size", trainer.batch_size, share * sampled_rows * sampled_bytes),
    ]:
        if needed > free:
            raise ValueError(
                f"{name} {value:,} needs {needed / 1e9:,.1f} GB of memory, but {free / 1e9:,.1f} "
                f"GB are free; lower it below {int(value * free / needed):,}"
            )


def _bytes(tree: ArrayTree) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


def free_bytes() -> int:
    """What arrays on JAX's default device may still take."""
    device = jax.local_devices()[0]
    statistics = device.memory_stats()
    if device.platform != "cpu" and statistics and "bytes_limit" in statistics:
        return int(statistics["bytes_limit"] - statistics["bytes_in_use"])
    held = psutil.Process().memory_info().rss
    free: int = min([psutil.virtual_memory().available, *(x - held for x in _cgroup_limits())])
    # On a crowded machine a small replay still deserves a try: the system can swap.
    return max(free - _HOST_OVERHEAD, _HOST_OVERHEAD)


def _cgroup_limits() -> list[int]:
    """The limits that a container or a cluster's scheduler has put on this process."""
    limits = []
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []:
        _, controllers, name = line.split(":", 2)
        if controllers not in ("", "memory"):  # version 2 and version 1
            continue
        group = Path(name.lstrip("/"))
        filename = "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                limits.append(int((_CGROUP_ROOT / controllers / folder / filename).read_text()))
    return limits
