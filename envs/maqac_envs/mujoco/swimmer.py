"""Gymnasium's Swimmer, and MaMuJoCo's longer one."""

import itertools
from types import MappingProxyType

import jax.numpy as jnp
import mujoco
from jax import Array

from maqac_envs.mujoco.gymnasium_robot import GymnasiumRobot, Joint, gymnasium_model
from maqac_envs.physics import PhysicsState

_HINGES = 20  # of the long swimmer


class Swimmer(GymnasiumRobot):
    """Swim along x. The observation is qpos without x and y, then qvel."""

    filename = "swimmer.xml"
    substeps = 4
    reset_noise = 0.1
    # MaMuJoCo shows the first joint's owner the speed along x, and the second's that along y.
    joints: tuple[Joint, ...] = (Joint("rot2", [1], [3, 6]), Joint("rot3", [2], [4, 7]))
    links: tuple[tuple[int, int], ...] = ((0, 1),)
    seen_by_all: tuple[int, ...] = (0, 5)  # the head's angle and its rate of turn

    def observe(self, physics: PhysicsState) -> Array:
        return jnp.concatenate([physics.qpos[2:], physics.qvel])

    def reward(self, before: PhysicsState, ctrl: Array, after: PhysicsState) -> Array:
        return after.displacement[0] / self.dt - 1e-4 * jnp.sum(ctrl**2)


class LongSwimmer(Swimmer):
    """MaMuJoCo's ManySegmentSwimmer with 20 joints. No agent sees the head."""

    camera = MappingProxyType({"distance": 25.0, "lookat": (-9.0, 0, 0)})
    joints = tuple(Joint(f"rot{i}", [1 + i], [_HINGES + 4 + i]) for i in range(_HINGES))
    links = tuple(itertools.pairwise(range(_HINGES)))
    seen_by_all = ()

    def _load(self) -> mujoco.MjModel:
        return gymnasium_model(self.filename, self._lengthen)

    def _lengthen(self, spec: mujoco.MjSpec) -> None:
        """Add segments like the tail. Every other hinge between them turns the opposite way."""
        tail = spec.body("back")
        (geom,), (hinge,), motor = tail.geoms, tail.joints, spec.actuators[-1]
        for index, joint in enumerate((spec.body("mid").joints[0], hinge)):
            joint.name = spec.actuators[index].target = f"rot{index}"
        for index in range(2, _HINGES):
            name, axis = f"rot{index}", hinge.axis if index % 2 else -hinge.axis
            tail = tail.add_body(pos=tail.pos)
            tail.add_geom(type=geom.type, fromto=geom.fromto, size=geom.size, density=geom.density)
            tail.add_joint(name=name, axis=axis, range=hinge.range)
            spec.add_actuator(
                target=name, trntype=motor.trntype, gear=motor.gear, ctrlrange=motor.ctrlrange
            )
