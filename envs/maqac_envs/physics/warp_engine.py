"""MuJoCo Warp, through MJX: kernels for NVIDIA GPUs, which also run, slowly, on a CPU."""

import contextlib
import functools
import importlib.util
import io
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
from jax import Array
from jax.typing import ArrayLike

from maqac_envs.physics.base import Physics, PhysicsState
from maqac_envs.physics.mjx_engine import Fields, read_derived, with_displacement
from maqac_envs.types import ArrayTree

with contextlib.redirect_stdout(io.StringIO()):  # MJX prints which optional back ends it lacks
    from mujoco import mjx

_CARRIED = ("time", "act", "qacc_warmstart")
# Warp's buffers have fixed sizes. A step that overflows one counts as diverged.
_CONTACTS, _CONSTRAINTS = 48, 128  # per simulation


class WarpPhysics(Physics):
    """Steps all lanes of any enclosing vmaps in one call, in float32."""

    def __init__(self, model: mujoco.MjModel, substeps: int, derived: Sequence[str]) -> None:
        super().__init__(model, substeps, derived)
        if importlib.util.find_spec("warp") is None:
            raise ValueError('engine "warp" needs an extra: pip install "maqac[warp]"')
        if model.nhistory or model.nplugin or model.nplastic:
            raise _refusal("history, plugins and plasticity are not carried")
        import warp
        from mujoco.mjx.warp import mjwp_types

        warp.config.log_level = max(warp.config.log_level, warp.LOG_WARNING)
        try:
            self._device_model = mjx.put_model(self.model, impl="warp").tree_replace(
                {
                    "opt._impl.run_rne_postconstraint": "cfrc_ext" in self.derived,
                    "opt._impl.warn_overflow": 0,
                }
            )
        except NotImplementedError as error:
            raise _refusal(error) from None
        flags = mjwp_types.OverflowType
        self._fatal = int(flags.ALL & ~(flags.ITERATIONS | flags.LS_ITERATIONS))
        self._start = jax.jit(_on_all_lanes(self._derive_at_start))
        self._advance = _on_all_lanes(self._advance_all)

    def _reset(self, qpos: ArrayLike, qvel: ArrayLike) -> PhysicsState:
        qpos, qvel = jnp.asarray(qpos, jnp.float32), jnp.asarray(qvel, jnp.float32)
        shapes = (), (self.model.na,), (self.model.nv,)
        internal = {n: jnp.zeros(s, jnp.float32) for n, s in zip(_CARRIED, shapes, strict=True)}
        derived = self._start({"qpos": qpos, "qvel": qvel}) if self.derived else {}
        if "cfrc_ext" in derived:
            derived["cfrc_ext"] = jnp.zeros_like(derived["cfrc_ext"])
        derived = with_displacement(derived, derived)
        return PhysicsState(qpos, qvel, jnp.zeros_like(qpos), derived, jnp.array(False), internal)

    def _step(self, state: PhysicsState, ctrl: Array) -> PhysicsState:
        before = {"qpos": state.qpos, "qvel": state.qvel, **state.internal}
        fields, derived, failed = self._advance(before | {"ctrl": ctrl.astype(jnp.float32)})
        qpos, qvel = fields.pop("qpos"), fields.pop("qvel")
        derived = with_displacement(derived, state.derived)
        return PhysicsState(qpos, qvel, qpos - state.qpos, derived, failed, fields)

    def _derive_at_start(self, joints: Fields) -> Fields:
        compute = mjx.forward if "sensordata" in self.derived else mjx.kinematics
        blank = self._blank(len(joints["qpos"]))

        def one(joints: Fields) -> Fields:
            data = compute(self._device_model, blank.replace(**joints))
            return {name: read_derived(data, name) for name in self.derived}

        return jax.vmap(one)(joints)

    def _advance_all(self, fields: Fields) -> tuple[Fields, Fields, Array]:
        blank = self._blank(len(fields["qpos"]))

        def substep(data: mjx.Data, _: None) -> tuple[mjx.Data, Array]:
            data = mjx.step(self._device_model, data)
            return data, (data._impl.overflow & self._fatal) != 0

        def one(fields: Fields) -> tuple[Fields, Fields, Array]:
            data, failed = jax.lax.scan(substep, blank.replace(**fields), length=self.substeps)
            after = {name: getattr(data, name) for name in ("qpos", "qvel", *_CARRIED)}
            return after, {name: read_derived(data, name) for name in self.derived}, failed.any()

        return jax.vmap(one)(fields)

    def _blank(self, lanes: int) -> mjx.Data:
        """All lanes share one contact buffer, whose size must therefore follow their number."""
        with jax.ensure_compile_time_eval():
            return mjx.make_data(
                self.model, impl="warp", naconmax=lanes * _CONTACTS, njmax=_CONSTRAINTS
            )


def _refusal(reason: object) -> ValueError:
    return ValueError(f'Warp cannot run this model ({reason}); engine="c" can')


def _on_all_lanes(function: Callable[[Fields], Any]) -> Callable[[Fields], Any]:
    """From a function of arrays [N, ...] to one of a single lane, which vmaps fill N with."""
    call = jax.custom_batching.custom_vmap(function)

    @call.def_vmap
    def merged(size: int, batched: list[Any], fields: Fields) -> tuple[ArrayTree, ArrayTree]:
        def flat(x: Array, is_batched: bool) -> Array:
            x = x if is_batched else jnp.broadcast_to(x, (size, *x.shape))
            return jax.lax.collapse(x, 0, 2)

        def by_lane(x: Array) -> Array:
            return x.reshape(size, len(x) // size, *x.shape[1:])

        results = jax.tree.map(by_lane, call(jax.tree.map(flat, fields, batched[0])))
        return results, jax.tree.map(lambda _: True, results)

    @functools.wraps(function)
    def one(fields: Fields) -> Any:
        return jax.tree.map(lambda x: x[0], call(jax.tree.map(lambda x: x[None], fields)))

    return one
