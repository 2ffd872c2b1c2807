"""HalfCheetah. Gymnasium's v4 and v5 are the same task."""

from types import MappingProxyType

import jax
import jax.numpy as jnp
from jax import Array

from maqac_envs.mujoco.gymnasium_robot import GymnasiumRobot, Joint
from maqac_envs.physics import PhysicsState


class HalfCheetah(GymnasiumRobot):
    """Run forward. The observation is qpos without the forward position, then qvel."""

    filename = "half_cheetah.xml"
    substeps = 5
    camera = MappingProxyType({"distance": 4.0})
    joints = tuple(
        Joint(label, [2 + actuator], [11 + actuator])
        for actuator, label in enumerate(["bthigh", "bshin", "bfoot", "fthigh", "fshin", "ffoot"])
    )
    links = ((2, 1), (1, 0), (0, 3), (3, 4), (4, 5))
    seen_by_all = (0, 1, 8, 9, 10)  # the torso's height and pitch, and its three velocities

    def initial_joints(self, key: Array) -> tuple[Array, Array]:
        position_key, velocity_key = jax.random.split(key)
        offset = jax.random.uniform(position_key, (self.model.nq,), minval=-0.1, maxval=0.1)
        return offset + self.model.qpos0, 0.1 * jax.random.normal(velocity_key, (self.model.nv,))

    def observe(self, physics: PhysicsState) -> Array:
        return jnp.concatenate([physics.qpos[1:], physics.qvel])

    def reward(self, before: PhysicsState, ctrl: Array, after: PhysicsState) -> Array:
        return after.displacement[0] / self.dt - 0.1 * jnp.sum(ctrl**2)
