"""The features that MJX would ignore without a word. It refuses the others by itself."""

import operator
from collections.abc import Iterator
from typing import Any

import jax
import mujoco
import numpy as np

# A model uses the feature if the field is not zero.
_IGNORED_FIELDS = {
    "nhistory": "actuator or sensor history (delay, interval, nsample)",
    "nplugin": "plugins",
    "opt.noslip_iterations": "the noslip solver",
    "opt.disableactuator": "actuatorgroupdisable",
    "actuator_actearly": "actearly",
    "actuator_armature": "actuator armature",
    "actuator_damping": "actuator damping",
    "actuator_dampingpoly": "actuator damping",
    "dof_dampingpoly": "polynomial damping",
    "tendon_dampingpoly": "polynomial damping",
    "jnt_stiffnesspoly": "polynomial stiffness",
    "tendon_stiffnesspoly": "polynomial stiffness",
    "geom_adhesion": "contact adhesion",
    "pair_adhesion": "contact adhesion",
    "geom_surfacevel": "surfacevel",
    "geom_fluid": "the ellipsoid fluid model",
}
_IGNORED_FLAGS = {
    int(mujoco.mjtEnableBit.mjENBL_SLEEP): "sleeping",
    int(mujoco.mjtEnableBit.mjENBL_IPC): "IPC",
}
_UNSEEN_BY_RAYS = [int(mujoco.mjtGeom.mjGEOM_CYLINDER), int(mujoco.mjtGeom.mjGEOM_HFIELD)]


def refusal(feature: object) -> ValueError:
    return ValueError(f'MJX cannot run this model ({feature}); engine="c" can')


def require_supported(model: Any) -> None:
    """`model` is an `MjModel` or an `mjx.Model`."""
    for feature in _missing_features(model):
        raise refusal(f"it lacks {feature}")


def _missing_features(model: Any) -> Iterator[str]:
    for field, feature in _IGNORED_FIELDS.items():
        try:
            value = operator.attrgetter(field)(model)
        except AttributeError:  # an mjx.Model has lost some of these
            continue
        if not isinstance(value, jax.core.Tracer) and np.count_nonzero(np.asarray(value)):
            yield feature
    for flag, feature in _IGNORED_FLAGS.items():
        if model.opt.enableflags & flag:
            yield feature
    if int(model.opt.integrator) == int(mujoco.mjtIntegrator.mjINT_DISCRETE):
        yield "the discrete integrator"
    if model.nsensor:
        yield from _missing_sensors(model)


def _missing_sensors(model: Any) -> Iterator[str]:
    def of_type(kind: mujoco.mjtSensor) -> Any:
        return np.flatnonzero(model.sensor_type == int(kind))

    if of_type(mujoco.mjtSensor.mjSENS_TACTILE).size:
        yield "tactile sensors"
    for sensor in of_type(mujoco.mjtSensor.mjSENS_RANGEFINDER):
        on_site = model.sensor_objtype[sensor] == int(mujoco.mjtObj.mjOBJ_SITE)
        if not on_site or model.sensor_intprm[sensor, 0] != 1:
            yield "rangefinders other than a site's distance"
            continue
        others = model.geom_bodyid != model.site_bodyid[model.sensor_objid[sensor]]
        if np.isin(model.geom_type[others], _UNSEEN_BY_RAYS).any():
            yield "rangefinders that see cylinders and height fields"
    if isinstance(model, mujoco.MjModel):
        cameras = model.sensor_refid[of_type(mujoco.mjtSensor.mjSENS_CAMPROJECTION)]
        if model.cam_projection[cameras].any() or model.cam_distortion[cameras].any():
            yield "camprojection for other than a pinhole camera"
