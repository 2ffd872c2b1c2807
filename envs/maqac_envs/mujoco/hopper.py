"""Hopper. Gymnasium's v4 and v5 differ only in what a terminating step earns; this is v5's."""

from types import MappingProxyType

import jax.numpy as jnp
from jax import Array

from maqac_envs.mujoco.gymnasium_robot import GymnasiumRobot, Joint
from maqac_envs.physics import PhysicsState


class Hopper(GymnasiumRobot):
    """Hop forward. The observation is qpos without the forward position, then qvel within ±10."""

    filename = "hopper.xml"
    substeps = 4
    reset_noise = 0.005
    camera = MappingProxyType(
        {"trackbodyid": 2, "distance": 3.0, "lookat": (0, 0, 1.15), "elevation": -20.0}
    )
    joints = (Joint("thigh", [2], [8]), Joint("leg", [3], [9]), Joint("foot", [4], [10]))
    links = ((0, 1), (1, 2))
    seen_by_all = (0, 1, 5, 6, 7)  # the torso's height and pitch, and its three velocities

    def observe(self, physics: PhysicsState) -> Array:
        return jnp.concatenate([physics.qpos[1:], jnp.clip(physics.qvel, -10, 10)])

    def healthy(self, physics: PhysicsState) -> Array:
        calm = jnp.all(jnp.abs(jnp.concatenate([physics.qpos[2:], physics.qvel])) < 100)
        return calm & (physics.qpos[1] > 0.7) & (jnp.abs(physics.qpos[2]) < 0.2)

    def reward(self, before: PhysicsState, ctrl: Array, after: PhysicsState) -> Array:
        return after.displacement[0] / self.dt + self.healthy(after) - 1e-3 * jnp.sum(ctrl**2)
