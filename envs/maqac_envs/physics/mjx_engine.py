"""MJX: MuJoCo in pure JAX, for accelerators."""

import contextlib
import io

import jax
import jax.numpy as jnp
import mujoco
from jax import Array
from jax.typing import ArrayLike

from maqac_envs.physics.base import Physics, PhysicsState, within_limits

with contextlib.redirect_stdout(io.StringIO()):  # MJX prints which optional back ends it lacks
    from mujoco import mjx

# The fields that a step reads and changes, besides qpos and qvel. The rest of mjx.Data is
# constant or recomputed, and carrying it would only make resets and checkpoints larger.
_CARRIED = ("time", "act", "history", "qacc_warmstart", "plugin_state", "plastic")

Fields = dict[str, Array]


class MJXPhysics(Physics):
    """Runs on JAX's default device, in its default precision."""

    def __init__(self, model: mujoco.MjModel, substeps: int) -> None:
        super().__init__(model, substeps)
        self._device_model = mjx.put_model(self.model, impl="jax")
        self._default_data = mjx.make_data(self.model, impl="jax")

    def _reset(self, qpos: ArrayLike, qvel: ArrayLike) -> PhysicsState:
        qpos, qvel = jnp.asarray(qpos, dtype=float), jnp.asarray(qvel, dtype=float)
        internal = {name: getattr(self._default_data, name) for name in _CARRIED}
        return PhysicsState(qpos, qvel, jnp.zeros_like(qpos), jnp.array(False), internal)

    def _step(self, state: PhysicsState, ctrl: Array) -> PhysicsState:
        def substep(fields: Fields, _: None) -> tuple[Fields, Array]:
            data = mjx.step(self._device_model, self._default_data.replace(ctrl=ctrl, **fields))
            return {name: getattr(data, name) for name in fields}, within_limits(data.qacc)

        fields = {"qpos": state.qpos, "qvel": state.qvel, **state.internal}
        # A GPU's default matrix products (TF32) are too coarse for the constraint solver.
        with jax.default_matmul_precision("highest"):
            fields, sane = jax.lax.scan(substep, fields, length=self.substeps)
        qpos, qvel = fields.pop("qpos"), fields.pop("qvel")
        return PhysicsState(qpos, qvel, qpos - state.qpos, ~sane.all(), fields)
