"""Turns what a user passes into a `Job`, or refuses it and names the argument."""

import functools
import numbers
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array
from numpy.typing import NDArray

from maqac_envs.validation import require_integer
from maqac_rollout.open_loop import state_layout
from maqac_rollout.open_loop.state_layout import AnyModel

Numbers = Array | NDArray[Any]
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_SIZES = (
    *("nq", "nv", "nu", "na", "nbody", "njnt", "ngeom", "nsite", "ncam", "nlight", "neq"),
    *("ntendon", "nwrap", "nmocap", "nsensor", "nsensordata", "nuserdata", "nhistory"),
    *("npluginstate", "nplastic"),
)
_sizes_of = operator.attrgetter(*_SIZES)


class Job(NamedTuple):
    """One call. Arrays that came from NumPy stay there, and so keep all their 64 bits."""

    initial_state: Numbers  # [nbatch or 1, nstate]
    control: Numbers  # [nbatch or 1, nstep or 1, ncontrol]
    initial_warmstart: Numbers  # [nbatch or 1, nv]
    control_spec: int
    nbatch: int
    nstep: int
    chunk_size: int | None


def refusing_data(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Catch the habit of `rollout(model, data, ...)`, before Python counts the arguments."""

    @functools.wraps(function)
    def checked(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        for value in (*arguments[1:3], options.get("data")):
            first = value[0] if isinstance(value, list | tuple) and value else value
            if isinstance(first, mujoco.MjData):
                raise ValueError("rollout takes no MjData: drop it, so that initial_state moves up")
        return function(*arguments, **options)

    return checked


def is_mjx_model(model: object) -> bool:
    # Whoever has one has imported MJX, so there is no need to load it for the answer.
    mjx = sys.modules.get("mujoco.mjx")
    return mjx is not None and isinstance(model, mjx.Model)


def list_models(model: object) -> list[AnyModel]:
    if isinstance(model, Iterable) and not isinstance(model, str | bytes):
        return list(model)
    return [model]


def check_models(models: Sequence[AnyModel]) -> None:
    if not models:
        raise ValueError("model is an empty sequence")
    for model in models:
        if not (isinstance(model, mujoco.MjModel) or is_mjx_model(model)):
            raise ValueError(
                "model must be an MjModel, an mjx.Model or a sequence of them, "
                f"not {type(model).__name__}"
            )
    expected = _sizes_of(models[0])
    for index, model in enumerate(models):
        if model is not models[0] and (sizes := _sizes_of(model)) != expected:
            name, first, other = next(
                row for row in zip(_SIZES, expected, sizes, strict=True) if row[1] != row[2]
            )
            raise ValueError(
                f"models are not compatible: model[{index}] has {name}={other} "
                f"but model[0] has {name}={first}"
            )


def make_job(
    models: Sequence[AnyModel],
    initial_state: Any,
    control: Any,
    initial_warmstart: Any,
    *,
    control_spec: Any,
    nstep: int | None,
    chunk_size: int | None,
    skip_checks: bool,
) -> Job:
    model = models[0]
    if nstep is not None:
        require_integer("nstep", nstep, minimum=0)
    if chunk_size is not None:
        require_integer("chunk_size", chunk_size)

    if skip_checks:
        if nstep is None:
            raise ValueError("skip_checks=True infers nothing, so it needs nstep")
        nbatch = len(initial_state)
    else:
        _check_control_spec(control_spec)
        nstate, ncontrol = (
            state_layout.size(model, int(s)) for s in (state_layout.FULLPHYSICS, control_spec)
        )
        initial_state = _shaped("initial_state", initial_state, 2, nstate, "mjSTATE_FULLPHYSICS")
        batch_sizes = {"initial_state": len(initial_state)}
        if control is not None:
            control = _shaped("control", control, 3, ncontrol, "control_spec")
            batch_sizes["control"] = len(control)
        if initial_warmstart is not None:
            initial_warmstart = _shaped("initial_warmstart", initial_warmstart, 2, model.nv, "nv")
            batch_sizes["initial_warmstart"] = len(initial_warmstart)
        nbatch = _infer_nbatch({**batch_sizes, "model": len(models)})
        nstep = _infer_nstep(nstep, 1 if control is None else control.shape[1])

    if control is None:  # then every input takes its default, whatever the spec
        control, control_spec = np.zeros((1, 1, 0)), 0
    if initial_warmstart is None:
        initial_warmstart = np.zeros((1, model.nv))
    return Job(
        initial_state, control, initial_warmstart, int(control_spec), nbatch, int(nstep), chunk_size
    )


def _check_control_spec(spec: Any) -> None:
    if isinstance(spec, bool) or not isinstance(spec, numbers.Integral | mujoco.mjtState):
        raise ValueError(f"control_spec must be an integer of mjtState bits, not {spec!r}")
    if int(spec) & ~state_layout.USER:
        raise ValueError(f"control_spec can only contain bits in mjSTATE_USER, not {int(spec):#b}")


def _shaped(name: str, value: Any, ndim: int, width: int, source: str) -> Numbers:
    """`value` as an array, with leading axes added up to `ndim`."""
    array = _numeric(name, value)
    if array.ndim > ndim:
        raise ValueError(f"{name} can have at most {ndim} dimensions, not shape {array.shape}")
    if array.ndim < ndim:
        array = array.reshape((1,) * (ndim - array.ndim) + array.shape)
    if array.shape[-1] != width:
        raise ValueError(
            f"trailing dimension of {name} must be {width} ({source}), not {array.shape[-1]}"
        )
    return array


def _numeric(name: str, value: Any) -> Numbers:
    array: Numbers
    try:
        if isinstance(value, Array):
            array = value
        elif any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
            array = jnp.asarray(value)
        else:
            array = np.asarray(value)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a numeric array with rows of one length") from None
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (np.floating, np.integer, np.bool_)):
        kind = array.dtype if hasattr(value, "dtype") else type(value).__name__
        raise ValueError(f"{name} must be a numeric array of real values, not {kind}")
    return array


def _infer_nbatch(sizes: dict[str, int]) -> int:
    source, nbatch = next(((name, n) for name, n in sizes.items() if n != 1), ("", 1))
    for name, size in sizes.items():
        if size not in (1, nbatch):
            raise ValueError(f"conflicting nbatch: {source} has {nbatch} but {name} has {size}")
    return nbatch


def _infer_nstep(nstep: int | None, control_steps: int) -> int:
    if nstep is not None and control_steps not in (1, nstep):
        raise ValueError(f"conflicting nstep: nstep is {nstep} but control has {control_steps}")
    return control_steps if nstep is None else nstep
