"""Share one robot's actuators among agents."""

import collections
import dataclasses
import numbers
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from maqac_envs.mujoco.base import Robot, RobotState
from maqac_envs.types import ArrayTree, EnvSpec, Observation, TimeStep
from maqac_envs.validation import require_known, require_shape
from maqac_envs.wrappers import Wrapper

Partition = Sequence[Sequence[int | str]]


class Split(Wrapper):
    """Agent i drives the actuators `partition[i]` of `robot`, in that order; all share the reward.

    Args:
        robot: a `Robot`, with no wrapper around it.
        partition: each actuator once, by its index, its name or the name of its joint.
        agent_obsk: "full" shows every agent the whole observation; 0, 1 or 2 is the depth that
            `robot.observe_locally` is asked for.
    """

    def __init__(
        self, robot: Robot, partition: Partition, *, agent_obsk: int | str = "full"
    ) -> None:
        if not isinstance(robot, Robot):
            raise ValueError(
                f"Split needs a bare Robot, not a {type(robot).__name__}; put wrappers around the "
                "Split, and for a mamujoco task use make(id, partition=...)"
            )
        if type(agent_obsk) not in (int, str) or agent_obsk not in (0, 1, 2, "full"):
            raise ValueError(f"agent_obsk must be 0, 1, 2 or 'full', not {agent_obsk!r}")
        super().__init__(robot)
        self._robot, self.agent_obsk = robot, agent_obsk
        self.partition = _indices(robot.model, partition)
        # An actuator such as <pid> takes several controls.
        owners = np.repeat(np.arange(robot.model.nactuator), robot.model.actuator_ctrlnum)
        controls = [
            np.concatenate([np.flatnonzero(owners == i) for i in part]) for part in self.partition
        ]
        sizes = np.array([len(part) for part in controls])
        self._action_mask = np.arange(sizes.max()) < sizes[:, None]
        # For each control in turn, its place in the flattened joint action.
        places = np.flatnonzero(self._action_mask).astype(np.int32)
        self._action_order = places[np.argsort(np.concatenate(controls))]

    @property
    def spec(self) -> EnvSpec:
        num_agents, action_size = self._action_mask.shape
        return dataclasses.replace(self.env.spec, num_agents=num_agents, action_size=action_size)

    def on_reset(self, state: ArrayTree, timestep: TimeStep) -> tuple[ArrayTree, TimeStep]:
        return state, self._share(state, timestep)

    def step(self, key: Array, state: ArrayTree, action: Array) -> tuple[ArrayTree, TimeStep]:
        require_shape("action", action, self._action_mask.shape)
        joined = jnp.asarray(action).ravel()[self._action_order]
        state, timestep = self.env.step(key, state, joined[None])
        return state, self._share(state, timestep)

    def _share(self, state: RobotState, timestep: TimeStep) -> TimeStep:
        def to_all(x: Array) -> Array:
            return jnp.repeat(x, self.spec.num_agents, axis=0)

        if isinstance(self.agent_obsk, str):
            agent_state = to_all(timestep.obs.agent_state)
        else:
            look, parts = self._robot.observe_locally, map(np.array, self.partition)
            agent_state = _padded([look(state.physics, part, self.agent_obsk) for part in parts])
        mask, active = jnp.asarray(self._action_mask), to_all(timestep.obs.active)
        obs = Observation(agent_state, timestep.obs.global_state, mask, active)
        return timestep.replace(
            obs=obs, reward=to_all(timestep.reward), terminated=to_all(timestep.terminated)
        )


def _padded(rows: Sequence[Array]) -> Array:
    width = max(map(len, rows))
    return jnp.stack([jnp.pad(row, (0, width - len(row))) for row in rows], dtype=jnp.float32)


def _indices(model: mujoco.MjModel, partition: Partition) -> list[list[int]]:
    """`partition` by index, or a ValueError unless it holds each actuator exactly once."""

    def filled(x: object) -> bool:
        return isinstance(x, list | tuple | range | np.ndarray) and len(x) > 0

    if not (filled(partition) and all(map(filled, partition))):
        raise ValueError(
            f"partition must be a list of actuators for each agent, like [[0, 1], [2]], with none "
            f"empty; not {partition!r}"
        )
    names, count = _actuator_names(model), model.nactuator

    def index(actuator: int | str) -> int:
        if isinstance(actuator, str) and names:
            require_known("actuator", actuator, names)
            return names[actuator]
        whole = isinstance(actuator, numbers.Integral) and not isinstance(actuator, bool)
        if not (whole and 0 <= int(actuator) < count):
            raise ValueError(f"partition holds {actuator!r}; the actuators are 0 to {count - 1}")
        return int(actuator)

    parts = [[index(actuator) for actuator in part] for part in partition]
    uses = collections.Counter(jax.tree.leaves(parts))
    labels = {i: f" ({name})" for name, i in names.items()}
    for i in range(count):
        if uses[i] != 1:
            raise ValueError(
                f"partition must hold each actuator once, and holds {i}{labels.get(i, '')} "
                f"{uses[i]} times"
            )
    return parts


def _actuator_names(model: mujoco.MjModel) -> dict[str, int]:
    """An actuator goes by its own name, and by that of a joint which it alone drives."""
    on_joints = np.flatnonzero(model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT).tolist()
    joints = {i: model.joint(model.actuator_trnid[i, 0]).name for i in on_joints}
    drivers = collections.Counter(joints.values())
    names = {name: i for i, name in joints.items() if drivers[name] == 1}
    names |= {model.actuator(i).name: i for i in range(model.nactuator)}
    return {name: i for name, i in names.items() if name}
