"""Pusher. Gymnasium's v4 pays for the state before a step, and v5 for the one after.

Both run on v5's model here: since MuJoCo 3, v4's object is too light to be pushed.
"""

from types import MappingProxyType

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac_envs.mujoco.gymnasium_robot import GymnasiumRobot, Joint
from maqac_envs.physics import PhysicsState

# Each draw of the object's place is too near the goal 38% of the time; all of these, 1e-27.
_DRAWS = 64
# MaMuJoCo labels the two shoulder joints as the wrist's, and its order follows the labels.
_LABELS = (
    *["wrist_roll"] * 2,
    *["upper_arm_roll", "elbow_flex", "forearm_roll", "wrist_flex", "wrist_roll"],
)


class Pusher(GymnasiumRobot):
    """Push a cylinder to a goal.

    The observation is the arm's qpos and qvel, then the places of its tip, the object and the goal.
    """

    filename = "pusher_v5.xml"
    substeps = 5
    camera = MappingProxyType({"trackbodyid": -1, "distance": 4.0})
    joints = tuple(Joint(label, [i], [7 + i]) for i, label in enumerate(_LABELS))
    links = tuple((actuator, actuator + 1) for actuator in range(6))
    seen_by_all = range(14, 23)

    def _derived(self) -> list[str]:
        return ["xpos"]

    def _places(self, physics: PhysicsState) -> Array:
        bodies = [self.model.body(name).id for name in ("tips_arm", "object", "goal")]
        return physics.derived["xpos"][np.array(bodies)]

    def initial_joints(self, key: Array) -> tuple[Array, Array]:
        place_key, speed_key = jax.random.split(key)
        low, high = jnp.array([-0.3, -0.2]), jnp.array([0, 0.2])
        places = jax.random.uniform(place_key, (_DRAWS, 2), minval=low, maxval=high)
        place = places[jnp.argmax(jnp.linalg.norm(places, axis=1) > 0.17)]
        speeds = jax.random.uniform(speed_key, (7,), minval=-0.005, maxval=0.005)
        return jnp.pad(place, (7, 2)), jnp.pad(speeds, (0, 4))

    def observe(self, physics: PhysicsState) -> Array:
        return jnp.concatenate([physics.qpos[:7], physics.qvel[:7], self._places(physics).ravel()])

    def reward(self, before: PhysicsState, ctrl: Array, after: PhysicsState) -> Array:
        tip, puck, goal = self._places(after if self.version == 5 else before)
        distance: Array = jnp.linalg.norm(puck - goal) + 0.5 * jnp.linalg.norm(puck - tip)
        return -distance - 0.1 * jnp.sum(ctrl**2)
