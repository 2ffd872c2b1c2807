"""Rollouts on C MuJoCo: a direct call for concrete arrays, a host callback for traced ones."""

import contextlib
import copy
import math
from collections.abc import Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array
from mujoco.batch import Batch
from numpy.typing import NDArray

from maqac_envs.physics.simulation_pool import SimulationPool
from maqac_rollout.open_loop import state_layout
from maqac_rollout.open_loop.arguments import Job

Floats = NDArray[Any]

_INPUTS = ("initial_state", "control", "initial_warmstart")
# MuJoCo logs a warning, to the console and to a file, when its counter is zero, and a Batch
# freezes a simulation when a counter rises. From here it is quiet, and both a warning and the
# restart that clears the counters are a rise.
_QUIET_COUNT = -(1 << 20)
# The default chunk has about this much output, but enough rollouts to keep all threads busy.
_CHUNK_BYTES = 8 << 20
_ROLLOUTS_PER_THREAD = 64
_NEEDS_OWN_DATA = int(mujoco.mjtEnableBit.mjENBL_SLEEP) | int(mujoco.mjtEnableBit.mjENBL_IPC)


class CEngine:
    """Runs all lanes of any enclosing vmaps in one host call."""

    def __init__(self, models: Sequence[mujoco.MjModel], pool: SimulationPool) -> None:
        self._models = models
        self._pool = pool
        self._widths = state_layout.size(models[0], state_layout.FULLPHYSICS), models[0].nsensordata

    def run(self, job: Job) -> tuple[Array, Array]:
        if not any(isinstance(x, jax.core.Tracer) for x in job):
            return self._run(job)
        # A compiled program keeps the model as it was traced, like any value that it closes over.
        return CEngine(copy.deepcopy(self._models), self._pool)._run(job)

    def _run(self, job: Job) -> tuple[Array, Array]:
        """The job's arrays may have further leading axes, one per vmap, which broadcast."""
        real = np.dtype(jnp.result_type(float))
        arrays = {name: getattr(job, name) for name in _INPUTS}
        traced = {n: x.astype(real) for n, x in arrays.items() if isinstance(x, jax.core.Tracer)}
        if not traced:
            state, sensordata = jax.device_put(self._on_host(job, real))
            return state, sensordata

        shapes = [(*_lanes(job), job.nstep, width) for width in self._widths]
        # The other arrays stay on the host, where they keep their precision.
        constants: dict[str, Any] = {
            name: None if name in traced else np.array(x) for name, x in arrays.items()
        }
        job = job._replace(**constants)

        # Floats cross as words. The callback may run on a thread that a `jax.enable_x64` block
        # does not cover, and there JAX would round them.
        def on_host(words: dict[str, Array]) -> list[NDArray[np.uint32]]:
            inputs: dict[str, Any] = {n: np.asarray(x).view(real) for n, x in words.items()}
            return [x.view(np.uint32) for x in self._on_host(job._replace(**inputs), real)]

        # Under a plain vmap this rule gets concrete arrays, so nothing is compiled.
        def add_axis(
            size: int, batched: Sequence[dict[str, bool]], inputs: dict[str, Array]
        ) -> tuple[tuple[Array, Array], tuple[bool, bool]]:
            lanes: dict[str, Any] = {n: x if batched[0][n] else x[None] for n, x in inputs.items()}
            return self._run(job._replace(**lanes)), (True, True)

        @jax.custom_batching.custom_vmap
        def call(inputs: dict[str, Array]) -> tuple[Array, Array]:
            results = [
                jax.ShapeDtypeStruct((*shape[:-1], shape[-1] * real.itemsize // 4), np.uint32)
                for shape in shapes
            ]
            words = {name: x.view(np.uint32) for name, x in inputs.items()}
            state, sensordata = jax.pure_callback(on_host, results, words)
            return state.view(real), sensordata.view(real)

        call.def_vmap(add_axis)
        guarded = jax.custom_jvp(lambda inputs: call(inputs))
        guarded.defjvp(_refuse_gradient)
        outputs: tuple[Array, Array] = guarded(traced)
        return outputs

    def _on_host(self, job: Job, real: np.dtype[Any]) -> list[Floats]:
        lanes = _lanes(job)
        count = math.prod(lanes)
        outputs = [_aligned_empty((count, job.nstep, width), real) for width in self._widths]
        if count:
            self._fill(job, lanes, outputs)
        return [x.reshape(*lanes, *x.shape[1:]) for x in outputs]

    def _fill(self, job: Job, lanes: tuple[int, ...], outputs: list[Floats]) -> None:
        count = len(outputs[0])
        chunk = min(count, job.chunk_size or self._default_chunk(job))
        initial_state = _rows(job.initial_state, lanes, 1)
        control = _rows(job.control, lanes, 2)
        warmstart = _rows(job.initial_warmstart, lanes, 1)
        state_columns, warmstart_columns = (
            state_layout.columns(self._models[0], spec, within=state_layout.INTEGRATION)
            for spec in (state_layout.FULLPHYSICS, state_layout.WARMSTART)
        )
        # MuJoCo writes doubles. Where the outputs are narrower, it does so one chunk at a time.
        direct = outputs[0].dtype == mujoco.MJTNUM_DTYPE
        scratch = [] if direct else [np.empty((chunk, *x.shape[1:])) for x in outputs]
        record = (state_layout.FULLPHYSICS, "sensordata")

        with self._borrow(chunk) as batch:
            for start in range(0, count, chunk):
                size = min(chunk, count - start)
                rows = np.unravel_index(np.arange(start, start + size), lanes)
                self._set_models(batch, start)
                batch.reset(stage=mujoco.mjtStage.mjSTAGE_NONE)
                batch.warning[:, :, 1] = _QUIET_COUNT
                batch.state[:size, state_columns] = initial_state[rows]
                batch.state[:size, warmstart_columns] = warmstart[rows]
                targets = [x[start : start + size] for x in outputs]
                buffers = targets if direct else [x[:size] for x in scratch]
                batch.rollout(
                    job.nstep,
                    control[rows] if control.size else None,
                    job.control_spec,
                    record,
                    ids=None if size == chunk else np.arange(size),
                    out=dict(zip(record, buffers, strict=True)),
                )
                if not direct:
                    with np.errstate(over="ignore"):
                        for target, buffer in zip(targets, buffers, strict=True):
                            target[:] = buffer

    def _borrow(self, nsim: int) -> contextlib.AbstractContextManager[Batch]:
        """A batch of `nsim` simulations that fits the first model."""
        model = self._models[0]
        persistent = any(m.opt.enableflags & _NEEDS_OWN_DATA for m in self._models)
        nthread = min(nsim, self._pool.nthread)
        return self._pool.lend(
            (mujoco.mj_sizeModel(model), model.narena, nsim, nthread, persistent),
            lambda: Batch(model, nsim, nthread, persistent),
            lambda batch: _fits(batch, model),
        )

    def _default_chunk(self, job: Job) -> int:
        rollout_bytes = 8 * job.nstep * sum(self._widths)
        return int(max(_CHUNK_BYTES // rollout_bytes, _ROLLOUTS_PER_THREAD * self._pool.nthread))

    def _set_models(self, batch: Batch, start: int) -> None:
        models = self._models
        indices = range(start, start + batch.nsim)
        try:
            batch.set_models(
                models[0] if len(models) == 1 else [models[i % len(models)] for i in indices]
            )
        except mujoco.FatalError:
            raise ValueError(
                "models are not compatible: every model must give MjData the same sizes"
            ) from None


def _fits(batch: Batch, model: mujoco.MjModel) -> bool:
    try:
        batch.set_models(model)
    except mujoco.FatalError:  # another model with the same number of bytes
        return False
    return True


def _refuse_gradient(primals: object, tangents: object) -> NoReturn:
    raise ValueError(
        'the C engine, which "auto" picks on a CPU, has no gradients: pass engine="mjx"'
    )


def _lanes(job: Job) -> tuple[int, ...]:
    """The sizes of the enclosing vmaps, and then nbatch."""
    return np.broadcast_shapes(
        job.initial_state.shape[:-1],
        job.control.shape[:-2],
        job.initial_warmstart.shape[:-1],
        (job.nbatch,),
    )


def _rows(array: Any, lanes: tuple[int, ...], ndim: int) -> Floats:
    """A view with one row, of `ndim` axes, for each lane."""
    return np.broadcast_to(np.asarray(array), lanes + array.shape[-ndim:])


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Floats:
    """Memory on a 64-byte boundary, which JAX adopts on a CPU where it would copy any other."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)
