"""InvertedPendulum. Gymnasium's v4 pays for the step on which the pole falls, and v5 does not."""

from types import MappingProxyType

import jax.numpy as jnp
from jax import Array

from maqac_envs.mujoco.gymnasium_robot import GymnasiumRobot
from maqac_envs.physics import PhysicsState


class InvertedPendulum(GymnasiumRobot):
    """Balance a pole on a cart. The observation is qpos, then qvel."""

    filename = "inverted_pendulum.xml"
    substeps = 2
    camera = MappingProxyType({"trackbodyid": 0, "distance": 2.04})

    def observe(self, physics: PhysicsState) -> Array:
        return jnp.concatenate([physics.qpos, physics.qvel])

    def healthy(self, physics: PhysicsState) -> Array:
        return jnp.abs(physics.qpos[1]) <= 0.2

    def reward(self, before: PhysicsState, ctrl: Array, after: PhysicsState) -> Array:
        return jnp.where(self.healthy(after), 1.0, float(self.version == 4))
