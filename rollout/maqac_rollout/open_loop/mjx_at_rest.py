"""Stand-ins for the functions of MJX that are smooth at rest, but give a derivative of zero there.

Rest is where an optimiser starts and where a controller is linearised.
"""

import jax.numpy as jnp
from jax import Array

from maqac_envs.physics.mjx_import import mjx
from maqac_rollout.open_loop.mjx_internals import math, passive

_quat_integrate = math.quat_integrate
_quat_to_axis_angle = math.quat_to_axis_angle
_tendon_force = passive.tendon_force


def quat_integrate(quat: Array, velocity: Array, dt: Array) -> Array:
    """MJX turns about the velocity's direction, which a body that does not spin lacks."""
    first_order = math.normalize(math.quat_mul(quat, jnp.append(1, velocity * dt / 2)))
    return jnp.where(math.norm(velocity) == 0, first_order, _quat_integrate(quat, velocity, dt))


def quat_to_axis_angle(quat: Array) -> tuple[Array, Array]:
    """MJX only ever multiplies the two, so a rotation with no axis can be its vector times 1."""
    axis, angle = _quat_to_axis_angle(quat)
    no_axis = math.norm(quat[1:]) == 0
    return jnp.where(no_axis, 2 * jnp.sign(quat[0]) * quat[1:], axis), jnp.where(no_axis, 1, angle)


def tendon_force(model: mjx.Model, data: mjx.Data) -> Array:
    """MJX takes a spring at exactly its rest length to be inside a dead band, even of no width."""
    force: Array = _tendon_force(model, data)
    if model.opt.disableflags & mjx.DisableBit.SPRING:
        return force
    below, above = model.tendon_lengthspring.T - data.ten_length
    return force + jnp.where((below == 0) & (above == 0), model.tendon_stiffness * below, 0)
