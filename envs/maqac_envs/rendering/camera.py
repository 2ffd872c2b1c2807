"""Draw a robot as Gymnasium does, and keep it in view."""

import copy
import weakref
from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike, NDArray

from maqac_envs.mujoco.base import Robot
from maqac_envs.rendering.opengl import painter
from maqac_envs.validation import require_integer

MAX_SIZE = 4096  # within every driver's limit; a software buffer this large takes about 1 GB
_MAX_DECORATIONS = 1000  # sites, tendon segments and the like


def require_size(name: str, size: int) -> None:
    require_integer(name, size)
    if size > MAX_SIZE:
        raise ValueError(f"{name} must be at most {MAX_SIZE} pixels, not {size}")


class Camera:
    """Square pictures of `robot`, on the host. Any thread may call `draw`.

    This is Gymnasium's free camera: it aims at the median of the geoms' first positions, from the
    model's extent away, and `robot.camera` overrides any of that. Gymnasium's then stands still
    while a runner leaves the picture. This one is pulled along once the robot is more than `slack`
    times the camera's distance from the centre.
    """

    def __init__(self, robot: Robot, size: int, *, slack: float = 1 / 8) -> None:
        require_size("size", size)
        self._set_up(copy.copy(robot.model), dict(robot.camera), int(size), slack)

    def __getstate__(self) -> tuple[Any, ...]:
        """A copy gets OpenGL buffers of its own, in the process that it arrives in."""
        return self._model, self._settings, self.size, self._slack

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._set_up(*state)

    def _set_up(
        self, model: mujoco.MjModel, settings: dict[str, Any], size: int, slack: float
    ) -> None:
        self._model, self._settings, self.size, self._slack = model, settings, size, slack
        model.vis.global_.offwidth = model.vis.global_.offheight = self.size
        self._data = mujoco.MjData(model)
        self._scene = mujoco.MjvScene(model, model.ngeom + _MAX_DECORATIONS)

        self._view = mujoco.MjvCamera()
        self._view.distance = model.stat.extent
        for name, value in self._settings.items():
            try:
                setattr(self._view, name, value)
            except (AttributeError, TypeError):
                raise ValueError(f"a MuJoCo camera cannot have {name} = {value!r}") from None
        self._view.type = mujoco.mjtCamera.mjCAMERA_FREE
        # Gymnasium's files mark a robot that travels with a camera of this name.
        track = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, "track")
        self._followed = int(model.cam_bodyid[track] if track >= 0 else self._view.trackbodyid)

        self._painter = painter()
        self._buffers = self._painter.allocate(model)
        weakref.finalize(self, self._painter.release, self._buffers).atexit = False

    def draw(self, qpos: ArrayLike, first_qpos: ArrayLike) -> NDArray[np.uint8]:
        """uint8 [size, size, 3]: the robot at `qpos`, in an episode that began at `first_qpos`."""
        qpos, first_qpos = np.asarray(qpos), np.asarray(first_qpos)
        return self._painter.run(lambda: self._draw(qpos, first_qpos))

    def _draw(self, qpos: ArrayLike, first_qpos: ArrayLike) -> NDArray[np.uint8]:
        model, data, view = self._model, self._data, self._view
        self._pose(first_qpos)
        view.lookat = self._settings.get("lookat", np.median(data.geom_xpos, axis=0))
        self._pose(qpos)
        if self._followed > 0:
            self._follow()
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(model, data, mujoco.MjvOption(), None, view, everything, self._scene)
        area = mujoco.MjrRect(0, 0, self.size, self.size)
        picture = np.empty((self.size, self.size, 3), np.uint8)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._buffers)
        mujoco.mjr_render(area, self._scene, self._buffers)
        mujoco.mjr_readPixels(picture, None, area, self._buffers)
        return picture[::-1].copy()  # OpenGL's rows run upwards

    def _pose(self, qpos: ArrayLike) -> None:
        self._data.qpos = qpos
        mujoco.mj_fwdKinematics(self._model, self._data)

    def _follow(self) -> None:
        """Move the camera after the robot, and with it the lights and the floor, which end."""
        model, data, view = self._model, self._data, self._view
        away = data.subtree_com[self._followed, :2] - view.lookat[:2]
        slack = self._slack * view.distance
        pull = away - np.clip(away, -slack, slack)
        view.lookat[:2] += pull
        data.light_xpos[model.light_bodyid == 0, :2] += pull
        for geom in np.flatnonzero(model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE):
            size, material = model.geom_size[geom, :2], model.geom_matid[geom]
            if not size.all() or not np.allclose(data.geom_xmat[geom], np.eye(3).ravel()):
                continue  # endless already, or not a level floor
            # By whole tiles, so that the pattern seems to stay where it is.
            tile = np.ones(2)
            if material >= 0 and model.mat_texrepeat[material].all():
                span = 1 if model.mat_texuniform[material] else size
                tile = 2 * span / model.mat_texrepeat[material].astype(float)
            data.geom_xpos[geom, :2] += np.trunc(pull / tile) * tile
