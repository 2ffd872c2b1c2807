"""Pictures of the tasks. OpenGL is loaded only when the first one of a robot is asked for."""

from maqac_envs.rendering.camera import Camera
from maqac_envs.rendering.pixels import Pixels
from maqac_envs.rendering.robot_lookup import find_qpos, find_robot, step_seconds

__all__ = ["Camera", "Pixels", "find_qpos", "find_robot", "step_seconds"]
