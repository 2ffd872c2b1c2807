"""The base of every robot: one agent that drives all actuators."""

import abc
import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax.struct import PyTreeNode
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from maqac_envs.physics import PhysicsState, make_physics
from maqac_envs.physics.base import DERIVED
from maqac_envs.types import Env, EnvSpec, Observation, TimeStep
from maqac_envs.validation import require_shape

Indices = NDArray[np.intp]


class RobotState(PyTreeNode):
    physics: PhysicsState
    step: Array  # int32 []


class Robot(Env):
    """A MuJoCo task. A subclass says what is observed and what is rewarded.

    Actions [1, nu] in [-1, 1] are mapped onto the actuators' control ranges. A step that diverges
    is undone: it earns nothing, truncates the episode and sets the `diverged` metric. On Warp, so
    is a step that lacks room for its contacts or constraints, which also sets `overflowed`.

    Args:
        model: an `MjModel`, which is copied, or the path of an MJCF file.
        substeps: the model's time steps per action.
        engine: "c", "mjx", "warp" or "auto".
        derived: the fields of `MjData` to keep in `physics.derived`.
        max_contacts: on Warp, the room for contacts in each env; by default, sized from the model.
        max_constraints: on Warp, the room for constraint rows in each env; by default, enough for
            `max_contacts`.
        deterministic: on Warp, order the contacts, constraint rows and sums, which a GPU's threads
            otherwise deliver in any order. The other engines ignore these three.
    """

    reset_noise: ClassVar[float] = 0.01
    camera: ClassVar[Mapping[str, Any]] = {}  # attributes of the MjvCamera that renders it

    def __init__(
        self,
        model: mujoco.MjModel | str | os.PathLike[str],
        *,
        substeps: int = 1,
        engine: str = "auto",
        derived: Sequence[str] = (),
        max_contacts: int | None = None,
        max_constraints: int | None = None,
        deterministic: bool = False,
    ) -> None:
        if isinstance(model, str) and model.lstrip().startswith("<"):
            raise ValueError("model is XML text; pass mujoco.MjModel.from_xml_string(text)")
        if isinstance(model, str | os.PathLike):
            model = mujoco.MjModel.from_xml_path(os.fspath(model))
        if not isinstance(model, mujoco.MjModel):
            raise ValueError(f"model must be an MjModel or a path, not {type(model).__name__}")
        if not model.nu:
            raise ValueError("the model has no actuators, so there is no action to take")
        self._physics = make_physics(
            model,
            substeps=substeps,
            engine=engine,
            derived=derived,
            max_contacts=max_contacts,
            max_constraints=max_constraints,
            deterministic=deterministic,
        )
        self.model = self._physics.model
        self.dt = self._physics.dt
        low, high = np.transpose([_action_range(*x) for x in np.sort(_given_ranges(model))])
        self._centre, self._radius = np.array([high + low, high - low], np.float32) / 2

    @abc.abstractmethod
    def observe(self, physics: PhysicsState) -> Array:
        """The full observation, [F]."""

    @abc.abstractmethod
    def reward(self, before: PhysicsState, ctrl: Array, after: PhysicsState) -> Array:
        """The scalar reward for a step; `ctrl` [nu] is in the actuators' own units."""

    def healthy(self, physics: PhysicsState) -> Array:
        """bool []: a step that leads to an unhealthy state terminates the episode."""
        return jnp.array(True)

    def initial_joints(self, key: Array) -> tuple[Array, Array]:
        """A qpos and qvel to start from: the model's own, plus uniform `reset_noise`."""
        position, velocity = (
            jax.random.uniform(key, (size,), minval=-self.reset_noise, maxval=self.reset_noise)
            for key, size in zip(jax.random.split(key), (self.model.nq, self.model.nv), strict=True)
        )
        return position + self.model.qpos0, velocity

    def observe_locally(self, physics: PhysicsState, actuators: Indices, depth: int) -> Array:
        """What the owner of `actuators` sees under `Split` with `agent_obsk=depth`, [F]."""
        raise ValueError(
            f"{type(self).__name__} defines no observe_locally, so agent_obsk must be 'full'"
        )

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec(num_agents=1, action_size=self.model.nu)

    def require_deterministic(self) -> None:
        """Refuse an engine that may round differently from one run to the next."""
        if not self._physics.is_deterministic:
            raise ValueError("on Warp, a deterministic run needs deterministic=True in the env")

    def reset(self, key: Array) -> tuple[RobotState, TimeStep]:
        return self.reset_to(*self.initial_joints(key))

    def reset_to(self, qpos: ArrayLike, qvel: ArrayLike) -> tuple[RobotState, TimeStep]:
        state = RobotState(self._physics.reset(qpos, qvel), jnp.int32(0))
        return state, self._timestep(state, jnp.zeros(()), jnp.array(True))

    def step(self, key: Array, state: RobotState, action: Array) -> tuple[RobotState, TimeStep]:
        require_shape("action", action, (1, self.model.nu))
        ctrl = jnp.asarray(action)[0] * self._radius + self._centre
        before, after = state.physics, self._physics.step(state.physics, ctrl)
        state = RobotState(after, state.step + 1)
        with _naming_missing_fields():
            reward, healthy = self.reward(before, ctrl, after), self.healthy(after)
        return state, self._timestep(state, reward, healthy)

    def _timestep(self, state: RobotState, reward: Array, healthy: Array) -> TimeStep:
        require_shape("the robot's reward", reward, ())
        require_shape("the robot's healthy flag", healthy, ())
        with _naming_missing_fields():
            observed = self.observe(state.physics)
        if isinstance(observed, Mapping):
            raise ValueError("the robot's observe must return one array; concatenate the parts")
        features = jnp.asarray(observed, jnp.float32)[None]
        diverged = state.physics.diverged
        terminated = jnp.logical_not(healthy) & ~diverged
        metrics = {"diverged": diverged.astype(jnp.float32)}
        if state.physics.overflowed is not None:
            metrics["overflowed"] = state.physics.overflowed.astype(jnp.float32)
        return TimeStep(
            obs=Observation(
                agent_state=features,
                global_state=features,
                action_mask=jnp.ones((1, self.model.nu), bool),
                active=~terminated[None],
            ),
            reward=jnp.where(diverged, 0, reward).astype(jnp.float32)[None],
            terminated=terminated[None],
            last=terminated | diverged,
            step=state.step,
            metrics=metrics,
        )


def _given_ranges(model: mujoco.MjModel) -> np.ndarray:
    """[nu, 2]: each `ctrlrange`, or for a position servo without one, its joint's or tendon's.

    `ctrllimited` and `limited` say only whether MuJoCo enforces a range, so they do not matter.
    """
    ranges: np.ndarray = model.actuator_ctrlrange.copy()
    joints = np.where(model.jnt_type[:, None] == mujoco.mjtJoint.mjJNT_BALL, 0, model.jnt_range)
    # The compiler turns only an enforced range into radians, and keeps no note of the file's unit.
    is_free_hinge = (model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE) & (model.jnt_limited == 0)
    joints[is_free_hinge & (abs(joints) > 7).any(axis=1)] *= np.pi / 180
    targets = {
        int(mujoco.mjtTrn.mjTRN_JOINT): joints,
        int(mujoco.mjtTrn.mjTRN_TENDON): model.tendon_range,
    }
    for i, control in enumerate(model.actuator_ctrladr):
        is_servo = (
            model.actuator_ctrlnum[i] == 1
            and model.actuator_biastype[i] == mujoco.mjtBias.mjBIAS_AFFINE
            and model.actuator_dyntype[i] != mujoco.mjtDyn.mjDYN_INTEGRATOR
            and model.actuator_gainprm[i, 0] == -model.actuator_biasprm[i, 1] > 0
        )
        if is_servo and not ranges[control].any() and model.actuator_trntype[i] in targets:
            own = targets[model.actuator_trntype[i]][model.actuator_trnid[i, 0]]
            ranges[control] = own * model.actuator_gear[model.actuator_outadr[i], 0]
    return ranges


def _action_range(low: float, high: float) -> tuple[float, float]:
    """The controls that actions of -1 and 1 stand for, given an actuator's range.

    MuJoCo compiles a range that the file does not give to (0, 0). An open end is put 2 from the
    given one, or twice that one's size if this is more, so that "-5 inf" gives -5 to 5.
    """
    has_low, has_high = abs(low) < mujoco.mjMAXVAL, abs(high) < mujoco.mjMAXVAL
    if low == high == 0 or not (has_low or has_high):
        return -1, 1
    width = 2 * max(1, abs(low if has_low else high))
    return low if has_low else high - width, high if has_high else low + width


@contextlib.contextmanager
def _naming_missing_fields() -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        if error.args and error.args[0] in DERIVED:
            raise ValueError(
                f"physics.derived lacks {error}; make the robot with derived=[{error}]"
            ) from error
        raise
