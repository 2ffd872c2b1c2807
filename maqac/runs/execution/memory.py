"""Refuse a run that cannot fit, before the operating system kills it."""

import contextlib
import socket
import zlib
from pathlib import Path
from typing import NamedTuple

import jax
import psutil

from maqac.runs.execution import hosts
from maqac.training.trainer import Trainer, smallest_state
from maqac_envs.types import ArrayTree
from maqac_rollout.history import History

# What a process holds beyond the replay, mostly for compiling.
_HOST_OVERHEAD = 2**29
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


class _Part(NamedTuple):
    """The bytes that one cell needs for something, in proportion to the setting `name`."""

    name: str | None  # None for the networks, which many settings size
    value: int
    bytes: float
    is_saved: bool


def require_memory(
    trainer: Trainer, *, cells: int = 1, devices: int = 1, eval_episodes: int = 0
) -> None:
    """Raise ValueError if the run exceeds the free memory of a device or of the host.

    Every process of a run calls this, and all come to the same result.
    """
    parts, processes = _parts(trainer, eval_episodes), jax.process_count()
    on_device, on_host = _agreed_room()
    if jax.default_backend() == "cpu":
        _require_room(parts, cells, processes, min(on_device, on_host), "memory")
        return
    _require_room(parts, cells, devices, on_device, "each device's memory")
    copies = 2 if devices > 1 and processes == 1 else 1  # the devices' parts, and those joined
    saved = [part._replace(bytes=copies * part.bytes) for part in parts if part.is_saved]
    _require_room(saved, cells, processes, on_host, "the host's memory for a checkpoint")


def _parts(trainer: Trainer, eval_episodes: int) -> list[_Part]:
    state, experience, sizes = smallest_state(trainer), trainer.experience, trainer.sizes
    row = sampled = _bytes(state.replay.rows) / state.replay.rows.timestep.last.size
    if state.collector.history is not None:  # a sampled row carries its whole window
        sampled = _bytes(jax.eval_shape(jax.vmap(History.observation), state.collector.history))
    env = _bytes(state.collector)
    values = vars(sizes) | {"eval_episodes": eval_episodes}
    return [
        _Part(None, 1, _bytes(state.learner), True),
        *(
            _Part(name, values[name], count * each, is_saved)
            for name, count, each, is_saved in [
                (*experience.stored_rows(sizes), row, True),
                ("num_envs", trainer.num_envs, env, True),
                (*experience.drawn_rows(sizes), sampled, False),
                ("eval_episodes", eval_episodes, env, False),
            ]
        ),
    ]


def _require_room(parts: list[_Part], cells: int, holders: int, free: int, place: str) -> None:
    """`holders` share the cells or the envs out, and each has `free` bytes."""
    share = cells / holders
    needs = {part: part.bytes * (share if part.name else max(share, 1)) for part in parts}
    total, largest = sum(needs.values()), max(needs, key=needs.__getitem__)
    if total <= free:
        return
    room = free - (total - needs[largest])
    what, advice = "the networks need", "lower their width or depth"
    if largest.name:
        what, advice = f"{largest.name} {largest.value:,} needs", "lower it"
        if (fitting := int(largest.value * room / needs[largest])) > 1:
            advice += f" below {fitting:,}"
    if cells > 1 and (fewer := int(share * free / total) * holders):
        advice += f", or lower seeds or sweep from {cells} cells to {fewer}"
    raise ValueError(
        f"{what} {needs[largest] / 1e9:,.1f} GB of {place}, and the run {total / 1e9:,.1f} GB in "
        f"all, but {free / 1e9:,.1f} GB are free; {advice}"
    )


def _bytes(tree: ArrayTree) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


def _agreed_room() -> tuple[int, int]:
    """The least that any process has on its device, and as its share of its host."""
    name = zlib.crc32(socket.gethostname().encode()) >> 1
    # In MiB, which fit the 32 bits that are gathered.
    names, devices, shared = hosts.gather(name, free_bytes() >> 20, free_host_bytes() >> 20)
    shares = [free // names.count(name) for name, free in zip(names, shared, strict=True)]
    return min(devices) << 20, min(shares) << 20


def free_bytes() -> int:
    """What arrays on JAX's default device may still take."""
    device = jax.local_devices()[0]
    statistics = device.memory_stats()
    if device.platform != "cpu" and statistics and "bytes_limit" in statistics:
        return int(statistics["bytes_limit"] - statistics["bytes_in_use"])
    return free_host_bytes()


def free_host_bytes() -> int:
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
