"""Random streams that compile quickly.

On a CPU, each use of JAX's default generator, Threefry, compiles to a loop of its own, which takes
a third of a second. Philox takes a quarter of that and has keys of the same size. It serves maqac's
own draws only: a user's env, policy or model gets keys of the kind that the user gave.
"""

import jax
import jax.numpy as jnp
from jax import Array

_THREEFRY, _PHILOX = "threefry2x32", "philox4x32"


def quick(key: Array) -> Array:
    """A key to draw with in place of `key`."""
    if not _is_threefry(key):
        return key
    philox: Array = jax.random.wrap_key_data(jax.random.key_data(key), impl=_PHILOX)
    return philox


def split(key: Array, shape: int | tuple[int, ...] = 2) -> Array:
    """New keys of the same kind as `key`."""
    if not _is_threefry(key):
        return jax.random.split(key, shape)
    words = jax.random.key_data(jax.random.split(quick(key), shape))
    is_typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    return jax.random.wrap_key_data(words, impl=_THREEFRY) if is_typed else words


def _is_threefry(key: Array) -> bool:
    return str(jax.random.key_impl(key)) == _THREEFRY
