"""The derivative rules that make an MJX step right, and fit for reverse mode."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from maqac_envs.physics.mjx_import import mjx
from maqac_rollout.open_loop import mjx_at_rest
from maqac_rollout.open_loop.mjx_internals import constraint, math, passive, solver

Solution = tuple[Array, Array, Array]  # qacc [nv], qfrc_constraint [nv], efc_force [nefc]

_SWAP_LOCK = threading.RLock()


def flat_where_flagged(function: Callable[..., tuple[Any, Array]]) -> Callable[..., Any]:
    """Give `function`, which returns (values, bool flags), no derivative if a flag is set.

    Masking its results is not enough. In reverse mode a zero would meet the infinite Jacobian of a
    diverged step, and the NaN would reach whatever the rollouts share, such as the model.
    """
    wrapped = jax.custom_jvp(lambda *arguments: function(*arguments))

    def differentiate(primals: Any, tangents: Any) -> Any:
        partial, points, directions = _perturbed_only(function, primals, tangents)
        values, linear, flags = jax.linearize(partial, *points, has_aux=True)

        def mask(tree: Any) -> Any:
            return jax.tree.map(lambda x: jnp.where(flags.any(), 0, x), tree)

        no_tangent = np.zeros(flags.shape, jax.dtypes.float0)
        return (values, flags), (mask(linear(*mask(directions))), no_tangent)

    wrapped.defjvp(differentiate, symbolic_zeros=True)
    return wrapped


@contextlib.contextmanager
def exact_derivatives() -> Iterator[None]:
    """MJX steps that are traced in this block differentiate their solver at its solution.

    MJX's solver is a while loop, which reverse mode cannot enter. Its forward-mode derivative is
    wrong when the warm start already solves the problem, as for a body at rest. MJX has no hook
    and its RK4 calls the solver from within, so the function is swapped while tracing, as are
    those of `mjx_at_rest`. The values are the same to 1e-8, which makes it harmless to a thread
    that traces MJX meanwhile.
    """
    swaps = [
        (solver, "solve", _solve),
        (math, "quat_integrate", mjx_at_rest.quat_integrate),
        (math, "quat_to_axis_angle", mjx_at_rest.quat_to_axis_angle),
        (passive, "tendon_force", mjx_at_rest.tendon_force),
    ]
    with _SWAP_LOCK, contextlib.ExitStack() as undo:
        for module, name, function in swaps:
            undo.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, function)
        yield


def _solve(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    if model.opt.iterations == 1:  # no loop, and no solution either: differentiate what ran
        return mjx.solve(model, data)
    data = constraint.capstan_refresh_tref(model, data)
    qacc, qfrc_constraint, efc_force = _solution(model, data)
    return data.tree_replace(
        {"qacc": qacc, "qfrc_constraint": qfrc_constraint, "_impl.efc_force": efc_force}
    )


@jax.custom_jvp
def _solution(model: mjx.Model, data: mjx.Data) -> Solution:
    data = mjx.solve(model, data)
    return data.qacc, data.qfrc_constraint, data._impl.efc_force


def _imbalance(model: mjx.Model, data: mjx.Data, qacc: Array) -> Solution:
    """g = M qacc - qfrc_smooth - qfrc_constraint(qacc), and the two forces at this `qacc`."""
    context = solver.Context.create(model, data.replace(qacc=qacc), grad=False)
    imbalance = context.Ma - data.qfrc_smooth - context.qfrc_constraint
    return imbalance, context.qfrc_constraint, context.efc_force


def _differentiate_solution(primals: Any, tangents: Any) -> tuple[Solution, Solution]:
    """g(qacc, x) = 0 at the solution, so d qacc = -(dg/dqacc)^-1 (dg/dx) dx."""
    with jax.default_matmul_precision("highest"):
        solution = _solution(*primals)
        qacc = solution[0]
        _, (imbalance, qfrc, efc) = jax.jvp(
            *_perturbed_only(functools.partial(_imbalance, qacc=qacc), primals, tangents)
        )
        hessian, qfrc_slope, efc_slope = jax.jacfwd(_imbalance, argnums=2)(*primals, qacc)
        change = -jnp.linalg.solve(hessian, imbalance)
        return solution, (change, qfrc + qfrc_slope @ change, efc + efc_slope @ change)


_solution.defjvp(_differentiate_solution, symbolic_zeros=True)


def _perturbed_only(
    function: Callable[..., Any], primals: Any, tangents: Any
) -> tuple[Callable[..., Any], list[Array], list[Array]]:
    """`function` of only those leaves that have a tangent, with these leaves and their tangents.

    A model has over a hundred parameters, and each one that is differentiated costs compilation.
    """
    leaves, structure = jax.tree.flatten(primals)
    directions = {
        index: tangent
        for index, tangent in enumerate(jax.tree.leaves(tangents))
        if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0
    }

    def partial(*points: Array) -> Any:
        given = dict(zip(directions, points, strict=True))
        merged = [given.get(index, x) for index, x in enumerate(leaves)]
        return function(*jax.tree.unflatten(structure, merged))

    return partial, [leaves[index] for index in directions], list(directions.values())
