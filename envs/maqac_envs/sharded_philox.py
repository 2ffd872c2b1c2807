"""JAX's Philox 4x32 generator, bit for bit, in a form that older compilers can shard.

Before jax 0.12.2, a program that holds `jax.lax.mulhi` cannot be shared among devices, and JAX's
Philox does. This one widens its products instead. The generator is that of Salmon et al. (2011).
"""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.extend.random import define_prng_impl
from jax.interpreters import batching, mlir
from jax.typing import ArrayLike

_ROUNDS = 10
_MULTIPLIERS = np.uint32(0xD2511F53), np.uint32(0xCD9E8D57)
_KEY_STEPS = np.uint32(0x9E3779B9), np.uint32(0xBB67AE85)
_ZERO = np.uint32(0)


def implementation() -> Hashable:
    """For the `impl` of `jax.random.key` and `jax.random.wrap_key_data`."""
    return define_prng_impl(
        key_shape=(2,),
        seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl="philox4x32")),
        split=lambda key, shape: _new_keys(key, _positions(shape)),
        fold_in=lambda key, data: _new_keys(key, jnp.asarray(data, jnp.uint32)),
        random_bits=_random_bits,
        name="maqac_philox4x32",
        tag="mphx",
    )


def _new_keys(key: Array, counters: Array) -> Array:
    return jnp.stack(_encrypt(key, (_ZERO, _ZERO, _ZERO, counters))[:2], axis=-1)


def _random_bits(key: Array, bits: int, shape: Sequence[int]) -> Array:
    a, b, c, d = _encrypt(key, (_ZERO, _positions(shape), _ZERO, _ZERO))
    if bits == 64:
        return a.astype(jnp.uint64) << 32 | b.astype(jnp.uint64)
    return (a ^ b ^ c ^ d).astype(f"uint{bits}")


def _positions(shape: Sequence[int]) -> Array:
    if (size := math.prod(shape)) > 2**32:
        raise ValueError(f"cannot draw {size:,} numbers at once; draw at most 2**32")
    return lax.iota(jnp.uint32, size).reshape(shape)


def _encrypt(key: Array, counter: Sequence[ArrayLike]) -> list[Array]:
    words: list[Array] = _encrypt_p.bind(key[0], key[1], *counter)
    return words


@functools.partial(jax.jit, inline=True)  # traced once for each shape, and not for each program
def _rounds(*words: Array) -> list[Array]:
    """The four words that a key of two words makes of a counter of four."""
    shape = jnp.broadcast_shapes(*(word.shape for word in words))
    left, right, a, b, c, d = words
    for _ in range(_ROUNDS):
        (a_high, a_low), (c_high, c_low) = map(_product, (a, c), _MULTIPLIERS)
        a, b, c, d = _xor(c_high, b, left), c_low, _xor(a_high, d, right), a_low
        left, right = map(lax.add, (left, right), _KEY_STEPS)
    return [jnp.broadcast_to(word, shape) for word in (a, b, c, d)]


def _product(word: Array, multiplier: np.uint32) -> tuple[Array, Array]:
    """Its high and low words."""
    with jax.enable_x64(True):
        wide = lax.mul(lax.convert_element_type(word, np.uint64), np.uint64(multiplier))
        high = lax.convert_element_type(lax.shift_right_logical(wide, np.uint64(32)), np.uint32)
    return high, lax.mul(word, multiplier)


def _xor(*words: Array) -> Array:
    return functools.reduce(lax.bitwise_xor, words)


def _result_types(*words: Any) -> list[Any]:
    shape = jnp.broadcast_shapes(*(word.shape for word in words))
    return [jax.core.ShapedArray(shape, np.dtype(np.uint32))] * 4


# As one primitive, the rounds are not traced again by every transformation, and none meets their
# 64-bit integers while those are switched off.
_encrypt_p = Primitive("maqac_philox4x32")
_encrypt_p.multiple_results = True
_encrypt_p.def_impl(_rounds)
_encrypt_p.def_abstract_eval(_result_types)
batching.defbroadcasting(_encrypt_p)
mlir.register_lowering(_encrypt_p, mlir.lower_fun(_rounds, multiple_results=True), inline=False)
