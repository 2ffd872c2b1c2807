"""`rollout` and `Rollout`: the contract of `mujoco.rollout`, as a pure function."""

import copy
from collections.abc import Sequence
from typing import Any, Protocol, Self

import jax.numpy as jnp
import mujoco
from jax import Array

from maqac_envs.machine import free_memory
from maqac_envs.physics import resolve_engine
from maqac_envs.physics.devices import default_platform
from maqac_envs.physics.simulation_pool import SimulationPool
from maqac_envs.validation import require_integer, require_known
from maqac_rollout.open_loop import state_layout
from maqac_rollout.open_loop.arguments import (
    Job,
    check_models,
    is_mjx_model,
    list_models,
    make_job,
    refusing_data,
)
from maqac_rollout.open_loop.c_engine import CEngine
from maqac_rollout.open_loop.state_layout import AnyModel

_MOST_IDLE = 4
_MOST_THREADS = 1024
_SHARED_POOL = SimulationPool(most_idle=_MOST_IDLE)


class Engine(Protocol):
    def run(self, job: Job) -> tuple[Array, Array]: ...


@refusing_data
def rollout(
    model: AnyModel | Sequence[AnyModel],
    initial_state: Any,
    control: Any = None,
    *,
    control_spec: int | mujoco.mjtState = state_layout.CTRL,
    nstep: int | None = None,
    initial_warmstart: Any = None,
    chunk_size: int | None = None,
    skip_checks: bool = False,
    engine: str = "auto",
) -> tuple[Array, Array]:
    """Simulate open-loop trajectories. Works under jit, vmap and scan, and on MJX under grad.

    Missing leading axes are added, and axes of size 1 broadcast. A rollout that diverges
    freezes: its rows repeat and its time stops.

    Args:
        model: an `MjModel`, or a sequence of 1 or nbatch with equal sizes. It is read on every
            call, or once when the call is traced. On MJX it may also be an `mjx.Model`.
        initial_state: [nbatch or 1, nstate], in `mjSTATE_FULLPHYSICS` order.
        control: [nbatch or 1, nstep or 1, ncontrol], set before each step.
        control_spec: the `mjSTATE_USER` bits that `control` holds. The rest take their defaults.
        nstep: the number of steps, if `control` does not give it.
        initial_warmstart: [nbatch or 1, nv], the solver's first guess. Zero by default.
        chunk_size: the most rollouts in flight at once, which bounds the working memory.
        skip_checks: trust that every array has its full shape. Needs `nstep`.
        engine: "c", "mjx", or "auto": MJX for an `mjx.Model` or on an accelerator, else C.

    Returns:
        state: [nbatch, nstep, nstate], after each step.
        sensordata: [nbatch, nstep, nsensordata], as `mj_step` leaves it: from before each step.
    """
    models = list_models(model)
    if not skip_checks:
        check_models(models)
    job = make_job(
        models,
        initial_state,
        control,
        initial_warmstart,
        control_spec=control_spec,
        nstep=nstep,
        chunk_size=chunk_size,
        skip_checks=skip_checks,
    )
    return _run(_make_engine(models, engine, _SHARED_POOL), models[0], job)


class Rollout:
    """Keeps a prepared copy of `model`, and the C engine's threads, for repeated rollouts.

    Later edits of `model` do not reach the copy. `nthread` defaults to the cores that the process
    may use; with 0 or 1, the calling thread does the work. MJX ignores it.
    """

    def __init__(
        self,
        model: AnyModel | Sequence[AnyModel],
        *,
        engine: str = "auto",
        nthread: int | None = None,
    ) -> None:
        if nthread is not None:
            require_integer("nthread", nthread, minimum=0, maximum=_MOST_THREADS)
        models = list_models(model)
        check_models(models)
        self._models = copy.deepcopy(models) if not any(map(is_mjx_model, models)) else models
        self._pool = SimulationPool(nthread=nthread, most_idle=_MOST_IDLE)
        self._engine: Engine | None = _make_engine(self._models, engine, self._pool)

    @refusing_data
    def rollout(
        self,
        initial_state: Any,
        control: Any = None,
        *,
        control_spec: int | mujoco.mjtState = state_layout.CTRL,
        nstep: int | None = None,
        initial_warmstart: Any = None,
        chunk_size: int | None = None,
        skip_checks: bool = False,
    ) -> tuple[Array, Array]:
        """`maqac.rollout.rollout` on this object's model and engine."""
        if self._engine is None:
            raise RuntimeError("rollout requested after close()")
        job = make_job(
            self._models,
            initial_state,
            control,
            initial_warmstart,
            control_spec=control_spec,
            nstep=nstep,
            chunk_size=chunk_size,
            skip_checks=skip_checks,
        )
        return _run(self._engine, self._models[0], job)

    def close(self) -> None:
        """End the threads and let go of the model."""
        self._engine, self._models = None, []
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _make_engine(models: Sequence[AnyModel], name: str, pool: SimulationPool) -> Engine:
    require_known("engine", name, ("auto", "c", "mjx"))
    on_device = any(map(is_mjx_model, models))
    if resolve_engine(name) == "mjx" or (on_device and name == "auto"):
        # Imported on demand, because MJX takes a second to load.
        from maqac_rollout.open_loop.mjx_engine import MJXEngine

        return MJXEngine(models)
    if on_device:
        raise ValueError('model is an mjx.Model, which needs engine="mjx"; "c" takes an MjModel')
    return CEngine(models, pool)


def _run(engine: Engine, model: AnyModel, job: Job) -> tuple[Array, Array]:
    shape, nstate = (job.nbatch, job.nstep), state_layout.size(model, state_layout.FULLPHYSICS)
    if 0 in shape:
        return jnp.zeros((*shape, nstate)), jnp.zeros((*shape, model.nsensordata))
    if isinstance(engine, CEngine) or default_platform() == "cpu":  # elsewhere XLA refuses
        _require_memory(job, nstate + model.nsensordata)
    return engine.run(job)


def _require_memory(job: Job, width: int) -> None:
    """For the results, and for the rollouts in flight, whose controls and rows are float64."""
    in_flight = min(job.nbatch, job.chunk_size or 128) * 8 * (width + job.control.shape[-1])
    needed = job.nstep * (job.nbatch * width * jnp.result_type(float).itemsize + in_flight)
    if needed > 10**8 and needed > (free := free_memory()):  # a planner's small calls skip asking
        raise ValueError(
            f"nbatch={job.nbatch:,} rollouts of nstep={job.nstep:,} need {needed / 1e9:,.1f} GB, "
            f"and {free / 1e9:,.1f} GB are free"
        )
