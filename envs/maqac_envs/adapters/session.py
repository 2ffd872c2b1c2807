"""A pure env as an object that remembers its episode, for Gymnasium and PettingZoo to wrap."""

import copy
import dataclasses
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode
from jax import Array
from numpy.typing import NDArray

from maqac_envs.adapters.spaces import plain, take
from maqac_envs.checker import check_structure
from maqac_envs.jitted import Jitted
from maqac_envs.rendering import Camera, find_qpos, find_robot, step_seconds
from maqac_envs.types import ArrayTree, Env, TimeStep

_FRAME_SIZE = 480  # as in Gymnasium's MuJoCo tasks


class ResetNeeded(gymnasium.error.ResetNeeded, ValueError):
    """Gymnasium's users catch the first kind, and ours the second."""


class _Carry(PyTreeNode):
    key: Array
    state: ArrayTree


@dataclasses.dataclass
class _Episode:
    carry: _Carry  # on the device
    timestep: Any  # a TimeStep of NumPy arrays, with `plain` observations
    first_state: ArrayTree


class Session:
    """Compiles `reset` and `step` once each. Actions and timesteps are NumPy arrays."""

    def __init__(self, env: Env, render_mode: str | None) -> None:
        if not isinstance(env, Env):
            raise ValueError(f"env must be an Env, such as envs.make(id) gives, not {env!r}")
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}")
        self.env = copy.deepcopy(env) if env.on_host else env  # which plays one episode at a time
        self.spec = env.spec
        self._camera = Camera(find_robot(env), _FRAME_SIZE) if render_mode else None
        check_structure(env)
        self.metadata: dict[str, Any] = {"name": getattr(env, "id", type(env).__name__)}
        try:
            self.metadata |= {"render_fps": 1 / step_seconds(env), "render_modes": ["rgb_array"]}
        except ValueError:
            self.metadata |= {"render_modes": []}
        self._reset, self._step = Jitted(self._pure_reset), Jitted(self._pure_step)
        self._episode: _Episode | None = None
        # Spaces come from a real timestep, because only a mask's values show the padding.
        self.example = jax.device_get(self._reset(np.zeros(2, np.uint32))[1])

    @property
    def timestep(self) -> Any:
        return self._started().timestep

    @property
    def acting(self) -> Any:
        """bool [A]: the agents whose next action counts."""
        return self.timestep.obs.active & ~self.timestep.truncated

    def reset(self, generator: np.random.Generator) -> None:
        carry, timestep = self._reset(generator.integers(2**32, size=2, dtype=np.uint32))
        self._episode = _Episode(carry, jax.device_get(timestep), carry.state)

    def step(self, action: NDArray[Any]) -> None:
        """Agents that are not active, and padded dimensions, take their `idle_action`."""
        episode, obs = self._started(), self.timestep.obs
        counts = obs.active if self.spec.discrete else obs.active[:, None] & obs.action_mask
        idle = self.idle_action()
        action = np.where(counts, action, idle).astype(idle.dtype)
        episode.carry, timestep = self._step(episode.carry, action)
        episode.timestep = jax.device_get(timestep)

    def idle_action(self) -> NDArray[Any]:
        """The first legal choice of each agent, or zeros."""
        mask: NDArray[np.bool_] = self.timestep.obs.action_mask
        if self.spec.discrete:
            return np.asarray(mask.argmax(axis=-1), np.int32)
        return np.zeros(mask.shape, np.float32)

    def checked(self, name: str, action: Any, shape: tuple[int, ...]) -> NDArray[Any]:
        """A user's action as an array, with continuous values clipped to [-1, 1]."""
        array: NDArray[Any] = np.asarray(action)
        if array.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
        shown, size = array.tolist, self.spec.action_size
        if self.spec.discrete:
            if array.dtype.kind not in "iu" or ((array < 0) | (array >= size)).any():
                raise ValueError(f"{name} must hold integers from 0 to {size - 1}, not {shown()}")
            return array
        if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
            raise ValueError(f"{name} must hold finite numbers, not {shown()}")
        return np.clip(array.astype(np.float32), -1, 1)

    def global_state(self, timestep: Any) -> Any:
        """Without its leading axis, if the agents share it."""
        tree = timestep.obs.global_state
        return take(tree, 0 if len(jax.tree.leaves(tree)[0]) == 1 else slice(None))

    def metrics(self) -> dict[str, Any]:
        return {name: value.item() for name, value in self.timestep.metrics.items()}

    def render(self) -> NDArray[np.uint8] | None:
        if self._camera is None:
            gymnasium.logger.warn("render() gives no picture unless render_mode is 'rgb_array'")
            return None
        episode = self._started()
        return self._camera.draw(find_qpos(episode.carry.state), find_qpos(episode.first_state))

    def _started(self) -> _Episode:
        if self._episode is None:
            raise ResetNeeded("no episode has begun; call reset() first")
        return self._episode

    def _pure_reset(self, seeds: Array) -> tuple[_Carry, TimeStep]:
        key, reset_key = jax.random.split(jax.random.fold_in(jax.random.key(seeds[0]), seeds[1]))
        return _packed(key, *self.env.reset(reset_key))

    def _pure_step(self, carry: _Carry, action: Array) -> tuple[_Carry, TimeStep]:
        key, step_key = jax.random.split(carry.key)
        return _packed(key, *self.env.step(step_key, carry.state, action))


def _packed(key: Array, state: ArrayTree, timestep: TimeStep) -> tuple[_Carry, TimeStep]:
    # Weak types that differ between reset and step would make `step` compile twice.
    state = jax.tree.map(jnp.asarray, state)
    state = jax.tree.map(lambda x: x.astype(x.dtype) if jax.typeof(x).weak_type else x, state)
    obs = timestep.obs
    obs = obs.replace(agent_state=plain(obs.agent_state), global_state=plain(obs.global_state))
    return _Carry(key, state), timestep.replace(obs=obs)
