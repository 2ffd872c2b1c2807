"""Plain mathematics, written out in the forms that XLA runs fast.

Each function says what it computes. Nothing else in the networks or the learners knows of XLA.
Shapes: M rows, N entities or streams, H units, T steps.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from maqac_envs.entities import Entities
from maqac_envs.fusion import stored

Tree = TypeVar("Tree")

# What matrix products read. Weights, sums and activations stay float32.
PRECISIONS = ("float32", "bfloat16", "tensorfloat32")


def float32_products(precision: str) -> jax.lax.Precision:
    """For products of float32 arrays, which a GPU or TPU rounds unless it is told not to."""
    return jax.lax.Precision.HIGH if precision == "tensorfloat32" else jax.lax.Precision.HIGHEST


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def product(dtype: DTypeLike, x: Array, w: Array) -> Array:
    """x @ w from inputs rounded to `dtype`. JAX's own gradient would multiply in float32."""
    return _product_forward(dtype, x, w)[0]


def _product_forward(dtype: DTypeLike, x: Array, w: Array) -> tuple[Array, tuple[Array, Array]]:
    x, w = x.astype(dtype), w.astype(dtype)
    return _dot(x, w), (x, w)


def _product_backward(
    dtype: DTypeLike, inputs: tuple[Array, Array], g: Array
) -> tuple[Array, Array]:
    (x, w), g = inputs, g.astype(dtype)
    # With fewer outputs than inputs, transposing g moves less than transposing x. But XLA folds the
    # transpose of the result into the product, and for that a CPU has no kernel in bfloat16.
    if w.shape[1] < w.shape[0] and w.dtype == jnp.float32:
        return _dot(g, _transposed(w)), _dot(_transposed(g), x).T
    return _dot(g, _transposed(w)), _dot(_transposed(x), g)


product.defvjp(_product_forward, _product_backward)


def squashed_gaussian(
    mu: Array, log_sigma: Array, noise: Array, mask: Array
) -> tuple[Array, Array]:
    """The action a = tanh(u), u = mu + sigma * noise, [..., D], and its log density [...].

    log pi(a) = sum_d log Normal(u; mu, sigma) - log(1 - a^2), over the dimensions in `mask`.
    The last term is written as 2 log(2 e^-|u| / (1 + e^-2|u|)), which stays exact as a nears 1.
    """
    # The arrays are kept flat. Fused into loops over a few actions, they would not be vectorised.
    mu, log_sigma, noise = _cpu_barrier((mu.ravel(), log_sigma.ravel(), noise.ravel()))
    u = mu + jnp.exp(log_sigma) * noise
    log_normal = -0.5 * (noise**2 + math.log(2 * math.pi)) - log_sigma
    log_slope = 2 * (math.log(2) - jnp.abs(u) - jnp.log(1 + jnp.exp(-2 * jnp.abs(u))))
    action, density = (
        jnp.where(mask, x.reshape(mask.shape), 0)
        for x in _cpu_barrier((jnp.tanh(u), log_normal - log_slope))
    )
    return action, density.sum(axis=-1)


def described(x: Array, group: Entities) -> Array:
    """[F', N, M]: each entity's features, its distance if it has an offset, and a 1 if present.

    An absent entity is all zeros, and so is its embedding, for which the 1 carries the bias. The
    rows of x [M, F] become the last axis, since no other is long enough for vector registers.
    """
    block = x[:, group.features.start : group.features.stop].reshape(-1, group.count, group.size)
    features = stored(block.T.reshape(group.size, -1))
    rows = jnp.unstack(jax.lax.stop_gradient(features))
    derived = [jnp.sqrt(sum(rows[i] ** 2 for i in group.offset))] if group.offset else []
    derived.append(jnp.sign(sum(map(jnp.abs, rows))))
    return jnp.concatenate([features, *stored([x[None] for x in derived])]).reshape(
        -1, group.count, len(x)
    )


# The next two write their sums out. XLA then makes one vectorised loop of each, relu included.
@jax.custom_vjp
def pooled(embedded: Array) -> Array:
    """[H, M]: the sum of relu(`embedded`) [H, N, M] over the entities."""
    return _total([jnp.maximum(x, 0) for x in jnp.unstack(embedded, axis=1)])


pooled.defvjp(
    lambda embedded: (pooled(embedded), embedded),
    lambda embedded, by_sum: (jnp.where(embedded > 0, stored(by_sum)[:, None], 0),),
)


@jax.custom_vjp
def scored(embedded: Array, query: Array) -> Array:
    """[N, M]: the product of each entity's relu(`embedded`) with its row's `query` [H, M]."""
    pairs = zip(jnp.unstack(embedded), jnp.unstack(stored(query)), strict=True)
    return _total([jnp.maximum(x, 0) * weight for x, weight in pairs])


def _scored_backward(inputs: tuple[Array, Array], by_score: Array) -> tuple[Array, Array]:
    embedded, (query, by_score) = inputs[0], stored((inputs[1], by_score))
    pairs = zip(jnp.unstack(embedded, axis=1), jnp.unstack(by_score), strict=True)
    by_query = _total([jnp.maximum(x, 0) * weight for x, weight in pairs])
    return jnp.where(embedded > 0, query[:, None] * by_score, 0), by_query


scored.defvjp(lambda *inputs: (scored(*inputs), inputs), _scored_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def gru(precision: Any, kernel: Array, gates: Array, keep: Array, memory: Array) -> Array:
    """The states [T, N, H] of a GRU that starts from `memory` [N, H].

    `gates` [T, N, 3H] is the inputs' share of the reset gate, the update gate and the candidate,
    and `kernel` [H, 3H] gives the state's share. Where `keep` [T, N, 1] is False, the step starts
    from zeros. The gradient is written out, so that the kernel's is one product after the loop.
    """
    return _gru_forward(precision, kernel, gates, keep, memory)[0]


def _gru_forward(
    precision: Any, kernel: Array, gates: Array, keep: Array, memory: Array
) -> tuple[Array, Any]:
    def step(state: Array, inputs: tuple[Array, Array]) -> tuple[Array, Any]:
        before = jnp.where(inputs[1], state, 0)
        given = jnp.split(inputs[0], 3, -1)
        own = jnp.split(jnp.dot(before, kernel, precision=precision), 3, -1)
        reset, update = _sigmoid(given[0] + own[0]), _sigmoid(given[1] + own[1])
        candidate = jnp.tanh(given[2] + reset * own[2])
        state = candidate + update * (before - candidate)
        return state, (state, (before, reset, update, candidate, own[2]))

    _, (states, parts) = jax.lax.scan(step, memory, (gates, keep))
    return states, (kernel, keep, parts)


def _gru_backward(precision: Any, saved: Any, by_states: Array) -> tuple[Array, Array, None, Array]:
    kernel, keep, parts = saved
    turned = kernel.T

    def step(by_state: Array, inputs: Any) -> tuple[Array, Any]:
        by_output, keep, (before, reset, update, candidate, recalled) = inputs
        by_state += by_output
        by_candidate = by_state * (1 - update) * (1 - candidate**2)
        by_update = by_state * (before - candidate) * update * (1 - update)
        by_reset = by_candidate * recalled * reset * (1 - reset)
        by_own = jnp.concatenate([by_reset, by_update, by_candidate * reset], -1)
        by_before = by_state * update + jnp.dot(by_own, turned, precision=precision)
        return jnp.where(keep, by_before, 0), (by_own, by_candidate)

    by_memory, (by_own, by_candidate) = jax.lax.scan(
        step, jnp.zeros_like(by_states[0]), (by_states, keep, parts), reverse=True
    )
    width = len(kernel)
    before = _transposed(parts[0].reshape(-1, width))
    by_kernel = jnp.dot(before, by_own.reshape(-1, 3 * width), precision=precision)
    return by_kernel, jnp.concatenate([by_own[..., :-width], by_candidate], -1), None, by_memory


gru.defvjp(_gru_forward, _gru_backward)


def _sigmoid(x: Array) -> Array:
    """By tanh, for which a CPU has a faster kernel."""
    return 0.5 * jnp.tanh(0.5 * x) + 0.5


def _total(terms: Sequence[Array]) -> Array:
    return stored(sum(terms[1:], terms[0]))


def _dot(a: Array, b: Array) -> Array:
    precision = jax.lax.Precision.HIGHEST if a.dtype == jnp.float32 else None
    return jnp.dot(a, b, precision=precision, preferred_element_type=jnp.float32)


def _transposed(x: Array) -> Array:
    """Written out. XLA would fold it into the product, for which a CPU has only slower kernels."""
    return _cpu_barrier(x.T.ravel()).reshape(x.shape[::-1])


def _cpu_barrier(arrays: Tree) -> Tree:
    """Keeps XLA from fusing across `arrays` on a CPU. Elsewhere, fewer kernels are faster."""
    if jax.default_backend() != "cpu":
        return arrays
    same: Tree = jax.lax.optimization_barrier(arrays)
    return same
