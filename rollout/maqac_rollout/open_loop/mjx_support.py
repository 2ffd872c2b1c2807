"""The features that MJX would ignore without a word. It refuses the others by itself."""

import operator

import jax
import mujoco
import numpy as np

from maqac_rollout.open_loop.layout import AnyModel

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


def refusal(feature: object) -> ValueError:
    return ValueError(f'MJX cannot run this model ({feature}); engine="c" can')


def require_supported(model: AnyModel) -> None:
    for field, feature in _IGNORED_FIELDS.items():
        try:
            value = operator.attrgetter(field)(model)
        except AttributeError:  # an mjx.Model has lost some of these
            continue
        if not isinstance(value, jax.core.Tracer) and np.count_nonzero(np.asarray(value)):
            raise refusal(f"it lacks {feature}")
    for flag, feature in _IGNORED_FLAGS.items():
        if model.opt.enableflags & flag:
            raise refusal(f"it lacks {feature}")
