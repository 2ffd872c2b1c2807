"""Walker2d. Gymnasium's v5 gives the right foot the friction of the left."""

from types import MappingProxyType

import jax.numpy as jnp
import mujoco
from jax import Array

from maqac_envs.mujoco.gymnasium_robot import GymnasiumRobot, Joint, gymnasium_model
from maqac_envs.physics import PhysicsState

_PARTS = ("thigh", "leg", "foot", "thigh_left", "leg_left", "foot_left")


class Walker(GymnasiumRobot):
    """Walk forward. The observation is qpos without the forward position, then qvel within ±10."""

    substeps = 4
    reset_noise = 0.005
    camera = MappingProxyType(
        {"trackbodyid": 2, "distance": 4.0, "lookat": (0, 0, 1.15), "elevation": -20.0}
    )
    joints = tuple(Joint(f"{part}_joint", [2 + i], [11 + i]) for i, part in enumerate(_PARTS))
    links = ((2, 1), (1, 0), (0, 3), (3, 4), (4, 5))
    seen_by_all = (0, 1, 8, 9, 10)  # the torso's height and pitch, and its three velocities

    def _load(self) -> mujoco.MjModel:
        return gymnasium_model("walker2d_v5.xml" if self.version == 5 else "walker2d.xml")

    def observe(self, physics: PhysicsState) -> Array:
        return jnp.concatenate([physics.qpos[1:], jnp.clip(physics.qvel, -10, 10)])

    def senses(self, physics: PhysicsState) -> Array:
        return jnp.concatenate([physics.qpos[1:], physics.qvel])  # MaMuJoCo does not clip these

    def healthy(self, physics: PhysicsState) -> Array:
        height, pitch = physics.qpos[1], physics.qpos[2]
        return (height > 0.8) & (height < 2) & (jnp.abs(pitch) < 1)

    def reward(self, before: PhysicsState, ctrl: Array, after: PhysicsState) -> Array:
        return after.displacement[0] / self.dt + self.healthy(after) - 1e-3 * jnp.sum(ctrl**2)
