"""Share one robot's actuators among agents, as Gymnasium-Robotics' MaMuJoCo does."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from maqac_envs.types import ArrayTree, Env, EnvSpec, Observation, TimeStep
from maqac_envs.validation import require_shape
from maqac_envs.wrappers import Wrapper


@dataclasses.dataclass(frozen=True)
class Joint:
    """An actuated joint, and where the robot's full observation holds it."""

    label: str
    position: int
    velocity: int


@dataclasses.dataclass(frozen=True)
class Anatomy:
    """Which joints are near which, and so who sees what."""

    joints: tuple[Joint, ...]  # in actuator order
    links: tuple[tuple[int, int], ...]  # pairs of neighbouring actuators
    seen_by_all: tuple[int, ...]  # entries of the full observation

    def visible(self, actuators: Sequence[int], depth: int) -> list[int]:
        """The entries of the full observation that the owner of `actuators` sees.

        First the position and velocity of its own joints, then the position of those up to
        `depth` links away, ring by ring and sorted by label, then what everyone sees.
        """
        entries: list[int] = []
        ring, seen = set(actuators), set(actuators)
        for distance in range(depth + 1):
            for actuator in sorted(ring, key=lambda i: (self.joints[i].label, i)):
                joint = self.joints[actuator]
                entries += [joint.position] if distance else [joint.position, joint.velocity]
            ring = {i for link in self.links if ring.intersection(link) for i in link} - seen
            seen |= ring
        return [*entries, *self.seen_by_all]


class Split(Wrapper):
    """Agent i of a one-agent `env` drives the actuators `parts[i]`; all share the reward."""

    def __init__(
        self, env: Env, anatomy: Anatomy, parts: Sequence[Sequence[int]], agent_obsk: int | str
    ) -> None:
        super().__init__(env)
        if type(agent_obsk) not in (int, str) or agent_obsk not in (0, 1, 2, "full"):
            raise ValueError(f"agent_obsk must be 0, 1, 2 or 'full', not {agent_obsk!r}")
        actuators = _padded(parts)
        self._action_mask = actuators >= 0
        # For each actuator in turn, its place in the flattened joint action.
        order = np.argsort(actuators, axis=None).astype(np.int32)
        self._action_order = order[-self._action_mask.sum() :]
        self._visible = (
            _padded([anatomy.visible(part, agent_obsk) for part in parts])
            if isinstance(agent_obsk, int)
            else None
        )

    @property
    def spec(self) -> EnvSpec:
        num_agents, action_size = self._action_mask.shape
        return dataclasses.replace(self.env.spec, num_agents=num_agents, action_size=action_size)

    def on_reset(self, state: ArrayTree, timestep: TimeStep) -> tuple[ArrayTree, TimeStep]:
        return state, self._share(timestep)

    def step(self, key: Array, state: ArrayTree, action: Array) -> tuple[ArrayTree, TimeStep]:
        require_shape("action", action, self._action_mask.shape)
        ctrl = jnp.asarray(action).ravel()[self._action_order]
        state, timestep = self.env.step(key, state, ctrl[None])
        return state, self._share(timestep)

    def _share(self, timestep: TimeStep) -> TimeStep:
        def to_all(x: Array) -> Array:
            return jnp.repeat(x, self.spec.num_agents, axis=0)

        full = timestep.obs.global_state
        if self._visible is None:
            agent_state = to_all(full)
        else:
            agent_state = jnp.where(self._visible >= 0, full[0, self._visible], 0)
        obs = Observation(
            agent_state, full, jnp.asarray(self._action_mask), to_all(timestep.obs.active)
        )
        return timestep.replace(
            obs=obs, reward=to_all(timestep.reward), terminated=to_all(timestep.terminated)
        )


def _padded(rows: Sequence[Sequence[int]]) -> NDArray[np.int32]:
    """Rows of indices as one array, filled with -1 on the right."""
    width = max(map(len, rows))
    return np.array([[*row, *[-1] * (width - len(row))] for row in rows], np.int32)
