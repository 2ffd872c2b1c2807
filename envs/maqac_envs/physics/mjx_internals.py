"""MJX, imported quietly, and those of its private modules whose functions we replace.

MJX has no hooks, and its RK4 calls the whole pipeline from within, so a function can only be
swapped while a step is traced. `pyproject.toml` admits only the releases that were tested.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from maqac_envs.imports import quiet_import

with quiet_import("mujoco.mjx"):
    from mujoco import mjx
    from mujoco.mjx._src import constraint, math, passive, scan, solver

__all__ = ["constraint", "math", "mjx", "passive", "scan", "solver", "swapped"]

_LOCK = threading.RLock()


@contextlib.contextmanager
def swapped(module: ModuleType, **stand_ins: Callable[..., Any]) -> Iterator[None]:
    """Replace functions of `module` for the length of the block.

    A stand-in must give the same values, since another thread may trace MJX meanwhile.
    """
    with _LOCK, contextlib.ExitStack() as undo:
        for name, function in stand_ins.items():
            undo.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, function)
        yield
