"""Matrix products that read bfloat16. Weights, sums and activations stay float32."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

PRECISIONS = ("float32", "bfloat16")


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def product(dtype: DTypeLike, x: Array, w: Array) -> Array:
    """x @ w from inputs rounded to `dtype`. JAX's own gradient would multiply in float32."""
    return _forward(dtype, x, w)[0]


def _forward(dtype: DTypeLike, x: Array, w: Array) -> tuple[Array, tuple[Array, Array]]:
    x, w = x.astype(dtype), w.astype(dtype)
    return _dot(x, w), (x, w)


def _backward(dtype: DTypeLike, inputs: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    (x, w), g = inputs, g.astype(dtype)
    is_thin = w.shape[1] < w.shape[0]  # so transposing g moves less than transposing x
    return _dot(g, _transposed(w)), _dot(_transposed(g), x).T if is_thin else _dot(
        _transposed(x), g
    )


product.defvjp(_forward, _backward)


def _dot(a: Array, b: Array) -> Array:
    return jnp.dot(a, b, preferred_element_type=jnp.float32)


def _transposed(x: Array) -> Array:
    """Written out. XLA would fold it into the product, for which a CPU has only slower kernels."""
    flat: Array = jax.lax.optimization_barrier(x.T.ravel())
    return flat.reshape(x.shape[::-1])
