"""Humanoid and HumanoidStandup, as in Gymnasium's v5."""

from collections.abc import Sequence
from types import MappingProxyType

import jax.numpy as jnp
from jax import Array

from maqac_envs.mujoco.gymnasium_robot import GymnasiumRobot, Joint
from maqac_envs.physics import PhysicsState

_TORSO = 1
_OBSERVED = ("cinert", "cvel", "qfrc_actuator", "cfrc_ext")
# Where the parts of the observation begin.
_ANGLES, _SPEEDS, _CINERT, _CVEL, _TORQUES, _CFRC_EXT = 5, 28, 45, 175, 253, 270
_MOST_IMPACT_COST = 10

# MaMuJoCo's label of each actuator, and the bodies that it counts to that joint.
_PARTS = {
    **dict.fromkeys(("abdomen_y", "abdomen_z"), (1, 2, 3)),
    "abdomen_x": (3, 4, 7),
    **dict.fromkeys(("right_hip_x", "right_hip_z", "right_hip_y"), (4, 5)),
    "right_knee": (5, 6),
    **dict.fromkeys(("left_hip_x", "left_hip_z", "left_hip_y"), (7, 8)),
    "left_knee": (8, 9),
    **dict.fromkeys(("right_shoulder1", "right_shoulder2"), (1, 10, 11)),
    "right_elbow": (11,),
    **dict.fromkeys(("left_shoulder1", "left_shoulder2"), (1, 12, 13)),
    "left_elbow": (13,),
}


def _joint(actuator: int, label: str, bodies: Sequence[int]) -> Joint:
    """MaMuJoCo pairs the n-th actuator with the n-th hinge, which swaps two of the abdomen's."""

    def of_bodies(start: int, size: int) -> list[int]:
        return [start + size * (body - 1) + entry for body in bodies for entry in range(size)]

    inertia, motion, forces = of_bodies(_CINERT, 10), of_bodies(_CVEL, 6), of_bodies(_CFRC_EXT, 6)
    private = [_SPEEDS + actuator, *inertia, *motion, _TORQUES + actuator, *forces]
    return Joint(label, [_ANGLES + actuator], private)


class _Body(GymnasiumRobot):
    """The observation is qpos without x and y, qvel, cinert, cvel, qfrc_actuator and cfrc_ext."""

    substeps = 5
    joints = tuple(_joint(i, *part) for i, part in enumerate(_PARTS.items()))
    links = (
        (3, 4, 5, 6),
        (7, 8, 9, 10),
        (11, 12, 13),
        (14, 15, 16),
        *((0, 1, 2, *limb) for limb in ((3, 4, 5), (7, 8, 9), (11, 12), (14, 15))),
    )
    seen_by_all = (*range(5), *range(22, 28))  # the torso's height, orientation and velocities

    def _derived(self) -> list[str]:
        return [*_OBSERVED, "subtree_com"]

    def observe(self, physics: PhysicsState) -> Array:
        inertia, motion, torques, forces = (physics.derived[name] for name in _OBSERVED)
        parts = physics.qpos[2:], physics.qvel, inertia[1:], motion[1:], torques[6:], forces[1:]
        return jnp.concatenate([part.ravel() for part in parts])

    def _cost(self, ctrl: Array, after: PhysicsState) -> Array:
        impact = 5e-7 * jnp.sum(after.derived["cfrc_ext"] ** 2)
        return 0.1 * jnp.sum(ctrl**2) + jnp.minimum(impact, _MOST_IMPACT_COST)


class Humanoid(_Body):
    """Run along x, and stay upright."""

    filename = "humanoid.xml"
    camera = MappingProxyType(
        {"trackbodyid": _TORSO, "distance": 4.0, "lookat": (0, 0, 2.0), "elevation": -20.0}
    )

    def healthy(self, physics: PhysicsState) -> Array:
        return (physics.qpos[2] > 1) & (physics.qpos[2] < 2)

    def reward(self, before: PhysicsState, ctrl: Array, after: PhysicsState) -> Array:
        speed = after.derived["subtree_com_displacement"][_TORSO, 0] / self.dt
        return 1.25 * speed + 5 * self.healthy(after) - self._cost(ctrl, after)


class HumanoidStandup(_Body):
    """Get up from the floor. Each step earns the torso's height."""

    filename = "humanoidstandup.xml"
    camera = MappingProxyType(
        {"trackbodyid": _TORSO, "distance": 4.0, "lookat": (0, 0, 0.8925), "elevation": -20.0}
    )

    def reward(self, before: PhysicsState, ctrl: Array, after: PhysicsState) -> Array:
        height: Array = after.qpos[2] / self.model.opt.timestep
        return height + 1 - self._cost(ctrl, after)
