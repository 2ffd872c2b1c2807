"""How many threads can run at once."""

import os


def usable_cores() -> int:
    """The cores that this process may run on, which on a cluster are fewer than the node's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
