"""The base of every robot: one agent that drives all actuators."""

import abc
import importlib.resources

import jax.numpy as jnp
import mujoco
from flax.struct import PyTreeNode
from jax import Array
from jax.typing import ArrayLike

from maqac_envs.physics import PhysicsState, make_physics
from maqac_envs.types import Env, EnvSpec, Observation, TimeStep
from maqac_envs.validation import require_shape


def gymnasium_model(filename: str) -> mujoco.MjModel:
    """Compile one of the robots that the installed Gymnasium ships."""
    path = importlib.resources.files("gymnasium") / "envs" / "mujoco" / "assets" / filename
    # These files use deprecated attributes, about which MuJoCo would print and write a log file.
    usual, silent = mujoco.MjLogConfig.get(), mujoco.MjLogConfig.get()
    silent.logto_console = silent.logto_file = False
    silent.set()
    try:
        return mujoco.MjModel.from_xml_path(str(path))
    finally:
        usual.set()


class RobotState(PyTreeNode):
    physics: PhysicsState
    step: Array  # int32 []


class Robot(Env):
    """A subclass says how to start, what is observed and what is rewarded.

    Actions [1, nu] are in the actuators' own units. A step that diverges is undone: it earns
    nothing, truncates the episode and sets the `diverged` metric.
    """

    def __init__(self, model: mujoco.MjModel, *, substeps: int, engine: str) -> None:
        self.physics = make_physics(model, substeps=substeps, engine=engine)
        self.model = self.physics.model

    @abc.abstractmethod
    def initial_joints(self, key: Array) -> tuple[Array, Array]:
        """A random qpos and qvel to start from."""

    @abc.abstractmethod
    def observe(self, physics: PhysicsState) -> Array:
        """The full observation, [F]."""

    @abc.abstractmethod
    def reward(self, physics: PhysicsState, ctrl: Array) -> Array:
        """The scalar reward for having reached `physics` by applying `ctrl`."""

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec(num_agents=1, action_size=self.model.nu)

    def reset(self, key: Array) -> tuple[RobotState, TimeStep]:
        return self.reset_to(*self.initial_joints(key))

    def reset_to(self, qpos: ArrayLike, qvel: ArrayLike) -> tuple[RobotState, TimeStep]:
        state = RobotState(self.physics.reset(qpos, qvel), jnp.int32(0))
        return state, self._timestep(state, jnp.zeros(()))

    def step(self, key: Array, state: RobotState, action: Array) -> tuple[RobotState, TimeStep]:
        require_shape("action", action, (1, self.model.nu))
        state = RobotState(self.physics.step(state.physics, action[0]), state.step + 1)
        return state, self._timestep(state, self.reward(state.physics, action[0]))

    def _timestep(self, state: RobotState, reward: Array) -> TimeStep:
        features = self.observe(state.physics).astype(jnp.float32)[None]
        diverged = state.physics.diverged
        return TimeStep(
            obs=Observation(
                agent_state=features,
                global_state=features,
                action_mask=jnp.ones((1, self.model.nu), bool),
                active=jnp.ones(1, bool),
            ),
            reward=jnp.where(diverged, 0, reward).astype(jnp.float32)[None],
            terminated=jnp.zeros(1, bool),
            last=diverged,
            step=state.step,
            metrics={"diverged": diverged.astype(jnp.float32)},
        )
