"""Find the robot and its joints beneath any wrappers."""

import math

import jax
from jax import Array

from maqac_envs.mujoco.base import Robot
from maqac_envs.physics import PhysicsState
from maqac_envs.tasks import layers
from maqac_envs.types import ArrayTree, Env
from maqac_envs.wrappers import ActionRepeat


def find_robot(env: Env) -> Robot:
    for layer in layers(env):
        if isinstance(layer, Robot):
            return layer
    name = getattr(env, "id", type(env).__name__)
    raise ValueError(f"{name} has no picture: only MuJoCo tasks can be rendered")


def find_qpos(state: ArrayTree) -> Array:
    """The joint positions [nq] in an env's carried state."""
    for node in jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, PhysicsState)):
        if isinstance(node, PhysicsState):
            return node.qpos
    raise ValueError("nothing to render: a wrapper must keep the inner env's state in its own")


def step_seconds(env: Env) -> float:
    """The simulated time that one step of `env` takes."""
    repeats = [layer.repeats for layer in layers(env) if isinstance(layer, ActionRepeat)]
    return find_robot(env).dt * math.prod(repeats)
