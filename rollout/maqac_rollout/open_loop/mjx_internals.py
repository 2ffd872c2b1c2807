"""The private modules of MJX whose functions `mjx_gradients` gives other derivatives.

MJX has no public way to do that, so `pyproject.toml` admits only the releases that were tested.
"""

from maqac_envs.imports import quiet_import

with quiet_import("mujoco.mjx"):
    from mujoco.mjx._src import constraint, math, passive, solver

__all__ = ["constraint", "math", "passive", "solver"]
