"""What matrix products read. Weights, sums and activations stay float32."""

import functools
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

Tree = TypeVar("Tree")

PRECISIONS = ("float32", "bfloat16", "tensorfloat32")


def float32_products(precision: str) -> jax.lax.Precision:
    """For products of float32 arrays, which a GPU or TPU rounds unless it is told not to."""
    return jax.lax.Precision.HIGH if precision == "tensorfloat32" else jax.lax.Precision.HIGHEST


def cpu_barrier(arrays: Tree) -> Tree:
    """Keeps XLA from fusing across `arrays` on a CPU. Elsewhere, fewer kernels are faster."""
    if jax.default_backend() != "cpu":
        return arrays
    same: Tree = jax.lax.optimization_barrier(arrays)
    return same


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def product(dtype: DTypeLike, x: Array, w: Array) -> Array:
    """x @ w from inputs rounded to `dtype`. JAX's own gradient would multiply in float32."""
    return _forward(dtype, x, w)[0]


def _forward(dtype: DTypeLike, x: Array, w: Array) -> tuple[Array, tuple[Array, Array]]:
    x, w = x.astype(dtype), w.astype(dtype)
    return _dot(x, w), (x, w)


def _backward(dtype: DTypeLike, inputs: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    (x, w), g = inputs, g.astype(dtype)
    # With fewer outputs than inputs, transposing g moves less than transposing x. But XLA folds the
    # transpose of the result into the product, and for that a CPU has no kernel in bfloat16.
    if w.shape[1] < w.shape[0] and w.dtype == jnp.float32:
        return _dot(g, _transposed(w)), _dot(_transposed(g), x).T
    return _dot(g, _transposed(w)), _dot(_transposed(x), g)


product.defvjp(_forward, _backward)


def transposed_product(a: Array, b: Array, precision: jax.lax.Precision) -> Array:
    """a.T @ b"""
    return jnp.dot(_transposed(a), b, precision=precision)


def _dot(a: Array, b: Array) -> Array:
    precision = jax.lax.Precision.HIGHEST if a.dtype == jnp.float32 else None
    return jnp.dot(a, b, precision=precision, preferred_element_type=jnp.float32)


def _transposed(x: Array) -> Array:
    """Written out. XLA would fold it into the product, for which a CPU has only slower kernels."""
    return cpu_barrier(x.T.ravel()).reshape(x.shape[::-1])
