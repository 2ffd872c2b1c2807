"""MJX, without the lines that it prints about optional back ends."""

import contextlib
import io

with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx
    from mujoco.mjx._src import constraint, math, passive, solver

__all__ = ["constraint", "math", "mjx", "passive", "solver"]
