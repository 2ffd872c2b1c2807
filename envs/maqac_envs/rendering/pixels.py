"""Pictures as observations."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax.struct import PyTreeNode
from jax import Array

from maqac_envs.jitted import Jitted
from maqac_envs.rendering.camera import Camera, require_size
from maqac_envs.rendering.raycast import RayCamera
from maqac_envs.rendering.robot_lookup import find_qpos, find_robot
from maqac_envs.types import ArrayTree, Env, TimeStep
from maqac_envs.validation import require_known
from maqac_envs.wrappers import Wrapper

# The options with which any MuJoCo task gets pictures, and their defaults.
PICTURE_OPTIONS: dict[str, Any] = {
    "obs": "state",
    "render_size": 64,
    "renderer": None,
    "camera": None,
}

_RENDERERS: dict[str, type[RayCamera | Camera]] = {"raycast": RayCamera, "opengl": Camera}
_USUAL_RENDERER = {"pixels": "raycast", "rgb": "opengl"}


class _PixelsState(PyTreeNode):
    inner: ArrayTree
    first_qpos: Array  # [nq]: where the episode began, which aims the camera


class Pixels(Wrapper):
    """Shows the agents of a MuJoCo task a picture, `agent_state["rgb"]`, uint8 [A, 3, N, N].

    The global state, which only critics see, stays as it is.

    Args:
        env: a `Robot` or a `Split`, under any wrappers.
        render_size: N, the picture's width and height.
        obs: "pixels" for the picture alone; "rgb" keeps the usual observation too, as "state".
        renderer: "raycast", which is fast and needs no OpenGL, or "opengl", which draws as
            Gymnasium does. By default, "pixels" gets the first and "rgb" the second.
        camera: the name of a camera of the model, or a list with one for each agent. None is a
            free camera that keeps the robot in view.
    """

    def __init__(
        self,
        env: Env,
        render_size: int = 64,
        *,
        obs: str = "pixels",
        renderer: str | None = None,
        camera: str | Sequence[str | None] | None = None,
    ) -> None:
        require_size("render_size", render_size)
        require_known("obs", obs, _USUAL_RENDERER)
        renderer = _USUAL_RENDERER[obs] if renderer is None else renderer
        require_known("renderer", renderer, _RENDERERS)
        super().__init__(env)
        self.render_size, self.obs, self.renderer = render_size, obs, renderer
        robot, self.cameras = find_robot(env), _for_each_agent(camera, env.spec.num_agents)
        make = _RENDERERS[renderer]
        self._by_name = {x: make(robot, render_size, x) for x in dict.fromkeys(self.cameras)}
        # Jitted here so that plain calls, as in a notebook, compile once.
        self._jitted_pictures = Jitted(self._pictures)

    @property
    def uses_host(self) -> bool:
        """Whether the pictures are drawn outside JAX."""
        return any(camera.uses_host for camera in self._by_name.values())

    def on_reset(self, state: ArrayTree, timestep: TimeStep) -> tuple[ArrayTree, TimeStep]:
        return self._observe(_PixelsState(state, find_qpos(state)), timestep)

    def step(self, key: Array, state: ArrayTree, action: Array) -> tuple[ArrayTree, TimeStep]:
        inner, timestep = self.env.step(key, state.inner, action)
        return self._observe(state.replace(inner=inner), timestep)

    def _observe(self, state: _PixelsState, timestep: TimeStep) -> tuple[ArrayTree, TimeStep]:
        seen = {"rgb": self._jitted_pictures(find_qpos(state.inner), state.first_qpos)}
        if self.obs == "rgb":
            seen["state"] = timestep.obs.agent_state
        return state, timestep.replace(obs=timestep.obs.replace(agent_state=seen))

    def _pictures(self, qpos: Array, first_qpos: Array) -> Array:
        # A callback has no derivative, and without this MJX's rewards would lose theirs.
        poses = jax.lax.stop_gradient(jnp.stack([qpos, first_qpos]))
        pictures = {name: camera.picture(poses) for name, camera in self._by_name.items()}
        return jnp.stack([pictures[name] for name in self.cameras])


def with_pictures(env: Env, *, obs: str, **options: Any) -> Env:
    """`env` as all the `PICTURE_OPTIONS` ask for it."""
    require_known("obs", obs, ("state", *_USUAL_RENDERER))
    if obs != "state":
        return Pixels(env, obs=obs, **options)
    require_size("render_size", options.pop("render_size"))
    if given := [name for name, value in options.items() if value is not None]:
        raise ValueError(f"{given[0]} needs a picture to draw; add obs='pixels' or obs='rgb'")
    return env


def _for_each_agent(camera: Any, agents: int) -> list[str | None]:
    names = list(camera) if isinstance(camera, list | tuple) else [camera] * agents
    if len(names) != agents or not all(isinstance(name, str | None) for name in names):
        raise ValueError(
            f"camera must be a name, or a list of {agents}, one for each agent; not {camera!r:.200}"
        )
    return names
