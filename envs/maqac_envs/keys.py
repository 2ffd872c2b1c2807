"""Random streams that compile quickly.

On a CPU, each use of JAX's default generator, Threefry, compiles to a loop of its own, which takes
a third of a second. Philox takes a quarter of that and has keys of the same size. It serves maqac's
own draws only: a user's env, policy or model gets keys of the kind that the user gave.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters import mlir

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


def _high_word(x: Array, y: Array) -> Array:
    """`jax.lax.mulhi` from half words, whose products fit a word."""
    bits = jax.dtypes.itemsize_bits(x.dtype) // 2
    half, mask = jnp.asarray(bits, x.dtype), jnp.asarray((1 << bits) - 1, x.dtype)

    def carry(part: Array) -> Array:
        return jax.lax.shift_right_logical(part, half)

    lower = (x >> half) * (y & mask) + carry((x & mask) * (y & mask))
    upper = (x & mask) * (y >> half) + (lower & mask)
    return (x >> half) * (y >> half) + (lower >> half) + (upper >> half)


def _widened_high_word(x: Array, y: Array) -> Array:
    if x.dtype != jnp.uint32:
        return _high_word(x, y)
    with jax.enable_x64(True):
        return (x.astype(jnp.uint64) * y.astype(jnp.uint64) >> 32).astype(jnp.uint32)


# Older compilers cannot share a program among devices if it holds this operation of Philox.
if jax.__version_info__ < (0, 12, 2):
    mlir.register_lowering(
        jax.lax.mulhi_p, mlir.lower_fun(_widened_high_word, multiple_results=False)
    )
