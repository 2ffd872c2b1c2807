"""Ant. Gymnasium's v5 adds contact forces to v4's observation, and charges for them."""

from types import MappingProxyType

import jax
import jax.numpy as jnp
from jax import Array

from maqac_envs.mujoco.gymnasium_robot import GymnasiumRobot, Joint
from maqac_envs.physics import PhysicsState

_TORSO = 1


def _leg(number: int) -> tuple[Joint, Joint]:
    """The hip and the ankle, each with the forces on the bodies beside it."""

    def forces(*bodies: int) -> list[int]:
        return [27 + 6 * (body - 1) + axis for body in bodies for axis in range(6)]

    position, velocity, body = 3 + 2 * number, 17 + 2 * number, 3 * number - 1
    return (
        Joint(f"hip{number}", [position], [velocity, *forces(_TORSO, body)]),
        Joint(f"ankle{number}", [position + 1], [velocity + 1, *forces(body, body + 1, body + 2)]),
    )


class Ant(GymnasiumRobot):
    """Walk along x. The observation is qpos without x and y, qvel, then v5's contact forces."""

    filename = "ant.xml"
    substeps = 5
    camera = MappingProxyType({"distance": 4.0})
    joints = (*_leg(4), *_leg(1), *_leg(2), *_leg(3))
    links = ((0, 1), (2, 3), (4, 5), (6, 7), (0, 2, 4, 6))
    seen_by_all = (*range(5), *range(13, 19))  # the torso's height, orientation and velocities

    def _derived(self) -> list[str]:
        return ["xpos", "cfrc_ext"] if self.version == 5 else ["xpos"]

    def initial_joints(self, key: Array) -> tuple[Array, Array]:
        position_key, velocity_key = jax.random.split(key)
        offset = jax.random.uniform(position_key, (self.model.nq,), minval=-0.1, maxval=0.1)
        return offset + self.model.qpos0, 0.1 * jax.random.normal(velocity_key, (self.model.nv,))

    def observe(self, physics: PhysicsState) -> Array:
        return jnp.concatenate([physics.qpos[2:], physics.qvel, self._contact_forces(physics)])

    def healthy(self, physics: PhysicsState) -> Array:
        return (physics.qpos[2] >= 0.2) & (physics.qpos[2] <= 1)

    def reward(self, before: PhysicsState, ctrl: Array, after: PhysicsState) -> Array:
        speed = after.derived["xpos_displacement"][_TORSO, 0] / self.dt
        cost = 0.5 * jnp.sum(ctrl**2) + 5e-4 * jnp.sum(self._contact_forces(after) ** 2)
        return speed + self.healthy(after) - cost

    def _contact_forces(self, physics: PhysicsState) -> Array:
        if self.version == 4:
            return jnp.zeros(0)
        return jnp.clip(physics.derived["cfrc_ext"][1:], -1, 1).ravel()
