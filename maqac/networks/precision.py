"""Matrix products that read bfloat16. Weights, sums and activations stay float32."""

import jax
import jax.numpy as jnp
from jax import Array

PRECISIONS = ("float32", "bfloat16")


@jax.custom_vjp
def bfloat16_product(x: Array, w: Array) -> Array:
    """x @ w. JAX's own gradient would multiply in float32, since the result has that type."""
    return _forward(x, w)[0]


def _forward(x: Array, w: Array) -> tuple[Array, tuple[Array, Array]]:
    x, w = x.astype(jnp.bfloat16), w.astype(jnp.bfloat16)
    return _product(x, w), (x, w)


def _backward(inputs: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    (x, w), gradient = inputs, gradient.astype(jnp.bfloat16)
    return _product(gradient, _transposed(w)), _product(_transposed(x), gradient)


bfloat16_product.defvjp(_forward, _backward)


def _product(a: Array, b: Array) -> Array:
    return jnp.dot(a, b, preferred_element_type=jnp.float32)


def _transposed(x: Array) -> Array:
    """Written out. XLA would fold it into the product, and on a CPU fall back on float32."""
    flat: Array = jax.lax.optimization_barrier(x.T.ravel())
    return flat.reshape(x.shape[::-1])
