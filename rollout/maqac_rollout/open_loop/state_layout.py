"""Where each part of a MuJoCo state vector lies, for an `MjModel` and an `mjx.Model` alike."""

from typing import Any

from mujoco import mjtState

AnyModel = Any  # mujoco.MjModel or mjx.Model, which is imported only on demand

CTRL = int(mjtState.mjSTATE_CTRL)
WARMSTART = int(mjtState.mjSTATE_WARMSTART)
USER = int(mjtState.mjSTATE_USER)
FULLPHYSICS = int(mjtState.mjSTATE_FULLPHYSICS)
INTEGRATION = int(mjtState.mjSTATE_INTEGRATION)

# By bit, in the order of the vector: the model's count of such things, and the numbers in each.
_PARTS: dict[int, tuple[str | None, int]] = {
    int(mjtState.mjSTATE_TIME): (None, 1),
    int(mjtState.mjSTATE_QPOS): ("nq", 1),
    int(mjtState.mjSTATE_QVEL): ("nv", 1),
    int(mjtState.mjSTATE_ACT): ("na", 1),
    int(mjtState.mjSTATE_HISTORY): ("nhistory", 1),
    int(mjtState.mjSTATE_WARMSTART): ("nv", 1),
    int(mjtState.mjSTATE_CTRL): ("nu", 1),
    int(mjtState.mjSTATE_QFRC_APPLIED): ("nv", 1),
    int(mjtState.mjSTATE_XFRC_APPLIED): ("nbody", 6),
    int(mjtState.mjSTATE_EQ_ACTIVE): ("neq", 1),
    int(mjtState.mjSTATE_MOCAP_POS): ("nmocap", 3),
    int(mjtState.mjSTATE_MOCAP_QUAT): ("nmocap", 4),
    int(mjtState.mjSTATE_USERDATA): ("nuserdata", 1),
    int(mjtState.mjSTATE_PLUGIN): ("npluginstate", 1),
    int(mjtState.mjSTATE_PLASTIC): ("nplastic", 1),
}


def size(model: AnyModel, spec: int) -> int:
    """The length of a state vector that holds the parts in `spec`."""
    return sum(_part_size(model, bit) for bit in _PARTS if bit & spec)


def columns(model: AnyModel, spec: int, *, within: int) -> list[int]:
    """The indices of the parts in `spec`, in a state vector that holds the parts in `within`."""
    found: list[int] = []
    start = 0
    for bit in _PARTS:
        if bit & within:
            stop = start + _part_size(model, bit)
            if bit & spec:
                found += range(start, stop)
            start = stop
    return found


def _part_size(model: AnyModel, bit: int) -> int:
    count, width = _PARTS[bit]
    return width * int(getattr(model, count)) if count else width
