"""The derivative rules that make an MJX step right, and fit for reverse mode."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from maqac_envs.physics.mjx_internals import constraint, math, mjx, passive, solver, swapped

Solution = tuple[Array, Array, Array]  # qacc [nv], qfrc_constraint [nv], efc_force [nefc]

_mjx_quat_integrate = math.quat_integrate
_mjx_quat_to_axis_angle = math.quat_to_axis_angle
_mjx_tendon_force = passive.tendon_force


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
    wrong when the warm start already solves the problem, as for a body at rest.

    Three other functions are smooth at rest, but give a derivative of zero there. Rest is where
    an optimiser starts and where a controller is linearised.
    """
    with (
        swapped(solver, solve=_solve),
        swapped(math, quat_integrate=_quat_integrate, quat_to_axis_angle=_quat_to_axis_angle),
        swapped(passive, tendon_force=_tendon_force),
    ):
        yield


def _quat_integrate(quat: Array, velocity: Array, dt: Array) -> Array:
    """MJX turns about the velocity's direction, which a body that does not spin lacks."""
    first_order = math.normalize(math.quat_mul(quat, jnp.append(1, velocity * dt / 2)))
    return jnp.where(math.norm(velocity) == 0, first_order, _mjx_quat_integrate(quat, velocity, dt))


def _quat_to_axis_angle(quat: Array) -> tuple[Array, Array]:
    """MJX only ever multiplies the two, so a rotation with no axis can be its vector times 1."""
    axis, angle = _mjx_quat_to_axis_angle(quat)
    no_axis = math.norm(quat[1:]) == 0
    return jnp.where(no_axis, 2 * jnp.sign(quat[0]) * quat[1:], axis), jnp.where(no_axis, 1, angle)


def _tendon_force(model: mjx.Model, data: mjx.Data) -> Array:
    """MJX takes a spring at exactly its rest length to be inside a dead band, even of no width."""
    force: Array = _mjx_tendon_force(model, data)
    if model.opt.disableflags & mjx.DisableBit.SPRING:
        return force
    below, above = model.tendon_lengthspring.T - data.ten_length
    return force + jnp.where((below == 0) & (above == 0), model.tendon_stiffness * below, 0)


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
