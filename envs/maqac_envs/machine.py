"""The cores and the memory that this process may use.

In a container or a cluster's job they are fewer than the machine's.
"""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """How many threads can run at once, given the process's affinity and its CPU quota."""
    quotas = [
        *_cgroup_numbers("cpu", "cpu.max"),  # version 2
        *_cgroup_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([_visible_cores(), *(math.ceil(x / period) for x, period in quotas if x > 0)])


def limit_xla_threads() -> None:
    """XLA sizes its threads by the affinity alone. This must come before JAX first computes."""
    # After each eigendecomposition, OpenBLAS's threads would spin for 2^28 cycles on cores that
    # training needs. Now they sleep after 2^16.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    if (cores := usable_cores()) < _visible_cores() and "NPROC" not in os.environ:
        os.environ.setdefault("PJRT_NPROC", str(cores))
        os.environ.setdefault("OPENBLAS_NUM_THREADS", str(cores))  # for its eigenvectors


def free_memory() -> int:
    """The bytes that this process can still take, given its cgroups' limits and `ulimit -v`."""
    import psutil  # which `import maqac` need not wait for

    process = psutil.Process()
    held = process.memory_info()
    limits = [
        *_cgroup_numbers("memory", "memory.max"),  # version 2
        *_cgroup_numbers("memory", "memory.limit_in_bytes"),
    ]
    room = [psutil.virtual_memory().available, *(limit - held.rss for (limit,) in limits)]
    if psutil.LINUX:
        for kind, used in [(psutil.RLIMIT_AS, held.vms), (psutil.RLIMIT_DATA, held.data)]:
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - used)
    return max(int(min(room)), 0)


def _visible_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _cgroup_numbers(controller: str, *filenames: str) -> Iterator[list[int]]:
    """The numbers in these files, for each of the process's cgroups and of those above them."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []:
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):  # version 2 names none
            continue
        group, root = Path(name.lstrip("/")), _CGROUP_ROOT / (controllers and controller)
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                texts = [(root / folder / filename).read_text() for filename in filenames]
                yield [int(word) for text in texts for word in text.split()]
