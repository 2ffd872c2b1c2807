"""The two halves of `mjx.step`, repaired where it would crash, crawl or part from MuJoCo."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from maqac_envs.physics.devices import default_platform
from maqac_envs.physics.mjx_internals import mjx, scan, swapped

_mjx_body_tree = scan.body_tree


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """The block in which to call MJX."""
    stand_ins = {"body_tree": _body_tree} if default_platform() == "cpu" else {}
    # A GPU's default matrix products (TF32) are too coarse for the constraint solver.
    with jax.default_matmul_precision("highest"), swapped(scan, **stand_ins):
        yield


def _body_tree(
    model: mjx.Model, visit: Callable[..., Any], *rest: Any, reverse: bool = False
) -> Any:
    """MJX's walk over the bodies, with what each passes to its children written to memory.

    Otherwise XLA's CPU compiler fuses a whole chain of bodies, and computes a parent's pose again
    wherever its child reads it. The time then grows exponentially with the length of the chain.
    """

    def negate(tree: Any, _: None) -> tuple[Any, None]:
        return jax.tree.map(jnp.negative, tree), None

    def from_memory(parent: Any, *own: Any) -> Any:
        # XLA fuses nothing across a loop. Unlike `fusion.stored`, this one holds derivatives too.
        return visit(jax.lax.scan(negate, parent, length=2)[0], *own)

    # From the leaves to the root there are only sums, which read each term once.
    return _mjx_body_tree(model, visit if reverse else from_memory, *rest, reverse=reverse)


def forward(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    if not len(model.mat_rgba):  # a rangefinder indexes the materials even if no geom has one
        model = model.replace(mat_rgba=jnp.ones((1, 4)))
    return mjx.forward(model, data)


def integrate(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    integrators = {
        mjx.IntegratorType.EULER: mjx.euler,
        mjx.IntegratorType.RK4: mjx.rungekutta4,
        mjx.IntegratorType.IMPLICITFAST: _implicit,
    }
    if default_platform() == "cpu":
        data = _after_the_solver(data)
    return integrators[model.opt.integrator](model, data)


def _after_the_solver(data: mjx.Data) -> mjx.Data:
    """The same numbers, with a mass matrix that cannot be factored before the solver ends.

    On a CPU, jaxlib shares a large batch of factorisations out over XLA's threads, and waits for
    them on one of those threads. Two at once therefore wait for ever on a machine with two cores.
    """
    zero = 0 * jnp.isfinite(data.qacc).sum().astype(data.qacc.dtype)
    return data.tree_replace({"_impl.M": data._impl.M + zero})


def clamped_control(model: mjx.Model, ctrl: Array) -> Array:
    if model.opt.disableflags & mjx.DisableBit.CLAMPCTRL:
        return ctrl
    return jnp.where(model.actuator_ctrllimited, jnp.clip(ctrl, *model.actuator_ctrlrange.T), ctrl)


def _implicit(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """A clamped force does not vary with velocity, but MJX would still damp the step by its kv."""
    low, high = model.actuator_forcerange.T
    force = data.actuator_force
    free = ~(model.actuator_forcelimited.astype(bool) & ((force <= low) | (force >= high)))
    model = model.replace(
        actuator_gainprm=jnp.asarray(model.actuator_gainprm).at[:, 2].multiply(free),
        actuator_biasprm=jnp.asarray(model.actuator_biasprm).at[:, 2].multiply(free),
    )
    return mjx.implicit(model, data.replace(ctrl=clamped_control(model, data.ctrl)))
