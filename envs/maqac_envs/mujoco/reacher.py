"""Reacher. Gymnasium's v4 pays for the state before a step, and observes a third, zero offset."""

from types import MappingProxyType

import jax
import jax.numpy as jnp
from jax import Array

from maqac_envs.mujoco.gymnasium_robot import GymnasiumRobot, Joint
from maqac_envs.physics import PhysicsState

_FINGERTIP, _TARGET = 3, 4


class Reacher(GymnasiumRobot):
    """Touch a target.

    The observation is the joints' cosines and sines, the target, the joints' velocities and the
    fingertip's offset from the target.
    """

    filename = "reacher.xml"
    substeps = 2
    camera = MappingProxyType({"trackbodyid": 0})
    joints = (Joint("joint0", [2, 0], [6]), Joint("joint1", [3, 1], [7, 8, 9, 10]))
    links = ((0, 1),)
    seen_by_all = (4, 5)

    def _derived(self) -> list[str]:
        return ["xpos"]

    def initial_joints(self, key: Array) -> tuple[Array, Array]:
        angles, speeds, (area, turn) = jax.random.uniform(key, (3, 2), minval=-1, maxval=1)
        direction = jnp.array([jnp.cos(jnp.pi * turn), jnp.sin(jnp.pi * turn)])
        target = 0.2 * jnp.sqrt(jnp.abs(area)) * direction  # uniform in a disc
        return jnp.concatenate([0.1 * angles, target]), jnp.pad(0.005 * speeds, (0, 2))

    def senses(self, physics: PhysicsState) -> Array:
        angles, target = physics.qpos[:2], physics.qpos[2:]
        return jnp.concatenate(
            [jnp.cos(angles), jnp.sin(angles), target, physics.qvel[:2], _offset(physics)]
        )

    def observe(self, physics: PhysicsState) -> Array:
        return self.senses(physics)[: 10 if self.version == 5 else 11]

    def reward(self, before: PhysicsState, ctrl: Array, after: PhysicsState) -> Array:
        distance: Array = jnp.linalg.norm(_offset(after if self.version == 5 else before))
        return -distance - jnp.sum(ctrl**2)


def _offset(physics: PhysicsState) -> Array:
    return physics.derived["xpos"][_FINGERTIP] - physics.derived["xpos"][_TARGET]
