"""Random streams that compile quickly.

On a CPU, each use of JAX's default generator, Threefry, compiles to a loop of its own, which takes
a third of a second. Philox takes a quarter of that and has keys of the same size. It serves maqac's
own draws only: a user's env, policy or model gets keys of the kind that the user gave.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

_THREEFRY = "threefry2x32"
_PHILOX: Any = "philox4x32"
if jax.__version_info__ < (0, 12, 2):
    from maqac_envs import sharded_philox

    _PHILOX = sharded_philox.implementation()


def philox(key: Array) -> Array:
    """A key to draw with in place of `key`."""
    if not _is_threefry(key):
        return key
    wrapped: Array = jax.random.wrap_key_data(jax.random.key_data(key), impl=_PHILOX)
    return wrapped


def split(key: Array, shape: int | tuple[int, ...] = 2) -> Array:
    """New keys of the same kind as `key`."""
    if not _is_threefry(key):
        return jax.random.split(key, shape)
    words = jax.random.key_data(jax.random.split(philox(key), shape))
    is_typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    return jax.random.wrap_key_data(words, impl=_THREEFRY) if is_typed else words


def _is_threefry(key: Array) -> bool:
    return str(jax.random.key_impl(key)) == _THREEFRY
