"""What an entity network does beside its MLP. Shapes: M rows, N entities of a group, H units.

Rows are the last axis here, since no other is long enough for a CPU's vector registers.
"""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from maqac_envs.entities import Entities, Layout, outside
from maqac_envs.fusion import stored


def placed(layout: Layout, start: int, *, prefix: str = "", targets: bool = False) -> Layout:
    """`layout` for features that begin at `start`. Groups of one name share their weights."""
    return tuple(
        dataclasses.replace(
            group,
            name=prefix + group.name,
            start=group.start + start,
            first_action=group.first_action if targets else None,
        )
        for group in layout
    )


def repeated(layout: Layout, start: int, size: int, times: int, *, prefix: str = "") -> Layout:
    """For `times` observations of `size` features each, one after another from `start` on."""
    return sum((placed(layout, start + i * size, prefix=prefix) for i in range(times)), ())


def own_features(x: Array, layout: Layout) -> list[Array]:
    """The columns of x [M, F] that belong to no entity."""
    return [x[:, part] for part in outside([group.features for group in layout], x.shape[1])]


def described(x: Array, group: Entities) -> Array:
    """[F', N, M]: each entity's features, its distance if it has an offset, and a 1 if present.

    An absent entity is all zeros, and so is its embedding, for which the 1 carries the bias.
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


def _total(terms: Sequence[Array]) -> Array:
    return stored(sum(terms[1:], terms[0]))
