"""Pictures as observations."""

import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode
from jax import Array
from numpy.typing import NDArray

from maqac_envs.jitted import Jitted
from maqac_envs.rendering.camera import Camera, require_size
from maqac_envs.rendering.robot_lookup import find_qpos, find_robot
from maqac_envs.types import ArrayTree, Env, TimeStep
from maqac_envs.wrappers import Wrapper


class _PixelsState(PyTreeNode):
    inner: ArrayTree
    first_qpos: Array  # [nq]: where the episode began, which aims the camera


class Pixels(Wrapper):
    """Makes `agent_state` the dict {"state": as it was, "rgb": uint8 [A, 3, size, size]}.

    `env` is a MuJoCo task under any wrappers. All agents get the same picture, drawn on the host.
    """

    def __init__(self, env: Env, size: int) -> None:
        require_size("render_size", size)
        super().__init__(env)
        self._camera = Camera(find_robot(env), size)
        # Jitted here so that plain calls, as in a notebook, compile once.
        self._jitted_picture = Jitted(self._picture)

    def on_reset(self, state: ArrayTree, timestep: TimeStep) -> tuple[ArrayTree, TimeStep]:
        return self._observe(_PixelsState(state, find_qpos(state)), timestep)

    def step(self, key: Array, state: ArrayTree, action: Array) -> tuple[ArrayTree, TimeStep]:
        inner, timestep = self.env.step(key, state.inner, action)
        return self._observe(state.replace(inner=inner), timestep)

    def _observe(self, state: _PixelsState, timestep: TimeStep) -> tuple[ArrayTree, TimeStep]:
        rgb = self._jitted_picture(find_qpos(state.inner), state.first_qpos)
        obs = timestep.obs.replace(agent_state={"state": timestep.obs.agent_state, "rgb": rgb})
        return state, timestep.replace(obs=obs)

    def _picture(self, qpos: Array, first_qpos: Array) -> Array:
        shape = (3, self._camera.size, self._camera.size)
        # A callback has no derivative, and without this MJX's rewards would lose theirs.
        poses = jax.lax.stop_gradient(jnp.stack([qpos, first_qpos]))
        picture = jax.pure_callback(
            self._on_host, jax.ShapeDtypeStruct(shape, np.uint8), poses, vmap_method="broadcast_all"
        )
        return jnp.broadcast_to(picture, (self.spec.num_agents, *shape))

    def _on_host(self, poses: Array) -> NDArray[np.uint8]:
        """[..., 2, nq] -> [..., 3, size, size]"""
        lanes, size = poses.shape[:-2], self._camera.size
        pictures = np.empty((*lanes, 3, size, size), np.uint8)
        on_host = np.asarray(poses)
        for lane in np.ndindex(lanes):
            pictures[lane] = self._camera.draw(*on_host[lane]).transpose(2, 0, 1)
        return pictures
