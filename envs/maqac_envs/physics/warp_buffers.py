"""How many contacts and constraint rows Warp, whose buffers cannot grow, makes room for."""

from typing import NamedTuple

import mujoco
import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.integer]

_GEOM = mujoco.mjtGeom
_DISTANCE_SENSORS = [
    int(mujoco.mjtSensor.mjSENS_GEOMDIST),
    int(mujoco.mjtSensor.mjSENS_GEOMNORMAL),
    int(mujoco.mjtSensor.mjSENS_GEOMFROMTO),
]
_FACE_CONTACTS = 8  # where two flat faces meet
# The pairs of a large model grow with the square of its geoms, and cannot all touch at once.
_CONTACTS_PER_GEOM = 4
_ENOUGH_FOR_MOST = 48, 128  # contacts and rows; a size that is a guess is never smaller
_ROW_TILE = 16  # Warp pads the rows to a multiple of this anyway


class Buffers(NamedTuple):
    """For each simulation."""

    contacts: int
    constraints: int


def size_buffers(
    model: mujoco.MjModel, max_contacts: int | None = None, max_constraints: int | None = None
) -> Buffers:
    """The sizes given, and for the others, room for the worst case if the model is small.

    The rows follow the contacts, so that raising `max_contacts` alone cures any overflow.
    """
    start = mujoco.MjData(model)
    start.eq_active[:] = True
    mujoco.mj_fwdPosition(model, start)
    geoms = np.flatnonzero(model.geom_contype | model.geom_conaffinity)
    possible = _possible_contacts(model, geoms)
    if max_contacts is None:
        uneven = np.isin(model.geom_type[geoms], [int(_GEOM.mjGEOM_HFIELD), int(_GEOM.mjGEOM_SDF)])
        parts = len(geoms) * (4 if uneven.any() else 1) + model.npair + model.nflexvert
        likely = max(_ENOUGH_FOR_MOST[0], _CONTACTS_PER_GEOM * parts, 2 * start.ncon)
        max_contacts = max(int(min(possible, likely)) + _sensed_contacts(model), 1)
    if max_constraints is None:
        rows = max_contacts * _rows_per_contact(model, geoms) + _other_rows(model, start)
        if max_contacts < possible:  # one simulation may take more than its share of the contacts
            rows = max(rows, _ENOUGH_FOR_MOST[1])
        max_constraints = -(-rows // _ROW_TILE) * _ROW_TILE
    return Buffers(int(max_contacts), int(max_constraints))


def _possible_contacts(model: mujoco.MjModel, geoms: Integers) -> float:
    """An upper bound: the pairs that parenthood or <exclude> rules out are counted too."""
    if model.nflex:
        return np.inf
    kind, affinity = model.geom_contype, model.geom_conaffinity
    body = model.body_weldid[model.geom_bodyid]
    table, types = _contacts_by_type(), model.geom_type
    total = table[types[model.pair_geom1], types[model.pair_geom2]].sum()
    for place, geom in enumerate(geoms):
        others = geoms[:place]
        match = (kind[geom] & affinity[others]) | (kind[others] & affinity[geom])
        partners = others[(match != 0) & (body[others] != body[geom])]
        total += table[types[geom], types[partners]].sum()
    return float(total)


def _contacts_by_type() -> Integers:
    """[type, type]: the most contacts between two geoms."""
    table = np.full((int(_GEOM.mjNGEOMTYPES),) * 2, _FACE_CONTACTS)
    plane, capsule, box = map(int, (_GEOM.mjGEOM_PLANE, _GEOM.mjGEOM_CAPSULE, _GEOM.mjGEOM_BOX))
    table[plane, :] = table[:, plane] = 4
    table[capsule, [plane, capsule, box]] = table[[plane, capsule, box], capsule] = 2
    for kind, most in (
        (_GEOM.mjGEOM_SPHERE, 1),
        (_GEOM.mjGEOM_ELLIPSOID, 1),
        (_GEOM.mjGEOM_HFIELD, mujoco.mjMAXCONPAIR),
        (_GEOM.mjGEOM_SDF, mujoco.mjMAXCONPAIR),
    ):
        table[int(kind), :] = table[:, int(kind)] = most
    return table


def _sensed_contacts(model: mujoco.MjModel) -> int:
    """Warp keeps the pairs of geoms that a distance sensor measures among the contacts."""

    def geoms(kind: int, index: int) -> int:
        return int(model.body_geomnum[index]) if kind == int(mujoco.mjtObj.mjOBJ_BODY) else 1

    return _FACE_CONTACTS * sum(
        geoms(model.sensor_objtype[i], model.sensor_objid[i])
        * geoms(model.sensor_reftype[i], model.sensor_refid[i])
        for i in np.flatnonzero(np.isin(model.sensor_type, _DISTANCE_SENSORS))
    )


def _rows_per_contact(model: mujoco.MjModel, geoms: Integers) -> int:
    dimension = int(max([1, *model.geom_condim[geoms], *model.pair_dim, *model.flex_condim]))
    if model.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC:
        return dimension
    return max(2 * (dimension - 1), 1)


def _other_rows(model: mujoco.MjModel, start: mujoco.MjData) -> int:
    """Equalities, of which a weld has six rows and a flex any number, friction and limits."""
    friction = np.count_nonzero(model.dof_frictionloss), np.count_nonzero(model.tendon_frictionloss)
    limits = np.count_nonzero(model.jnt_limited) + np.count_nonzero(model.tendon_limited)
    return int(max(6 * model.neq, start.ne) + sum(friction) + 2 * limits + model.ncap)
