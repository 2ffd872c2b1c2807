"""What the engines share: the state record, input checks and the rule for divergence."""

import abc
import copy
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
from flax.struct import PyTreeNode
from jax import Array
from jax.typing import ArrayLike

from maqac_envs.branching import select
from maqac_envs.types import ArrayTree
from maqac_envs.validation import require_integer, require_known, require_shape

DERIVED = (
    *("xpos", "xquat", "xipos", "site_xpos", "subtree_com"),
    *("cinert", "cvel", "qfrc_actuator", "cfrc_ext", "sensordata"),
)
# Each of these brings its change over the last step with it, under the second name.
DISPLACEMENTS = {name: f"{name}_displacement" for name in ("xpos", "subtree_com")}
_MOST_SUBSTEPS = 10_000

# What these remember lies outside MuJoCo's state vector, so a step could not be pure.
_IMPURE_FLAGS = {
    "sleep": int(mujoco.mjtEnableBit.mjENBL_SLEEP),
    "ipc": int(mujoco.mjtEnableBit.mjENBL_IPC),
}


class PhysicsState(PyTreeNode):
    """One simulation, as tasks see it on any engine."""

    qpos: Array  # [nq]
    qvel: Array  # [nv]
    # [nq]: the change of qpos over the last step, taken in the engine's own precision.
    # Subtracting float32 positions 500 m from the origin would cost a speed three digits.
    displacement: Array
    # The fields of MjData that the task asked for. As after mj_step, they lag qpos by up to one
    # substep; cfrc_ext is zero at reset. See also `DISPLACEMENTS`.
    derived: dict[str, Array]
    diverged: Array  # bool []: the last step blew up and was undone
    internal: ArrayTree  # all that the engine needs to go on; not for tasks to read
    # bool [], on Warp alone: the step counts as diverged because a buffer was too small.
    overflowed: Array | None = None


class Physics(abc.ABC):
    """Unbatched, pure `reset` and `step` that work under jit, nested vmap and scan."""

    is_deterministic = True  # as far as XLA is

    def __init__(self, model: mujoco.MjModel, substeps: int, derived: Sequence[str]) -> None:
        require_integer("substeps", substeps, maximum=_MOST_SUBSTEPS)
        if isinstance(derived, str):
            raise ValueError(f"derived must be a list of names, like [{derived!r}]")
        for name in derived:
            require_known("derived field", name, DERIVED)
        for name, flag in _IMPURE_FLAGS.items():
            if model.opt.enableflags & flag:
                raise ValueError(f"a task cannot carry the state of {name}; disable that flag")
        self.model = copy.copy(model)
        self.substeps = substeps
        self.derived = tuple(derived)
        self.dt: float = model.opt.timestep * substeps
        # Jitted here so that plain calls, as in a notebook, compile once.
        self._jitted_step = jax.jit(self._step_or_undo)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is built anew, as compiled code, threads and devices belong to one process.

        It takes the very model that is copied with it, which a robot refers to as well.
        """
        return type(self), self._arguments(), {"model": self.model}

    def _arguments(self) -> tuple[Any, ...]:
        return self.model, self.substeps, self.derived

    def reset(self, qpos: ArrayLike, qvel: ArrayLike) -> PhysicsState:
        """The model's default state with these joints: time and the warm start are zero."""
        require_shape("qpos", qpos, (self.model.nq,))
        require_shape("qvel", qvel, (self.model.nv,))
        return self._reset(qpos, qvel)

    def step(self, state: PhysicsState, ctrl: Array) -> PhysicsState:
        """Hold `ctrl` for `dt` seconds. A step that diverges returns `state`, flagged."""
        require_shape("ctrl", ctrl, (self.model.nu,))
        after: PhysicsState = self._jitted_step(state, jnp.asarray(ctrl, dtype=float))
        return after

    def _step_or_undo(self, state: PhysicsState, ctrl: Array) -> PhysicsState:
        after = self._step(state, ctrl)
        # MuJoCo looks at a state only when it steps from it, which would be one step too late.
        sane = within_limits(ctrl, after.qpos, after.qvel) & ~after.diverged
        undone = state.replace(
            displacement=jnp.zeros_like(state.displacement),
            diverged=jnp.array(True),
            overflowed=after.overflowed,
        )
        return select(sane, after, undone)

    @abc.abstractmethod
    def _reset(self, qpos: ArrayLike, qvel: ArrayLike) -> PhysicsState: ...

    @abc.abstractmethod
    def _step(self, state: PhysicsState, ctrl: Array) -> PhysicsState: ...


def within_limits(*vectors: Array) -> Array:
    """MuJoCo's test for a healthy value: not NaN, and at most mjMAXVAL in size."""
    return jnp.all(jnp.abs(jnp.concatenate(vectors)) <= mujoco.mjMAXVAL)
