"""MJX, without the lines that it prints about Warp and its other optional back ends."""

from maqac_envs.imports import quiet_import

with quiet_import("mujoco.mjx"):
    from mujoco import mjx

__all__ = ["mjx"]
