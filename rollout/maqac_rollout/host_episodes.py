"""Play whole episodes in an env on the host. N counts the copies that play side by side."""

import functools
import math
import numbers
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac_envs import keys
from maqac_envs.hosted.env import HostEnv, new_seed
from maqac_envs.hosted.lanes import STEP, WAIT, Answer, Order
from maqac_rollout.acting import Player
from maqac_rollout.types import PolicyFn

_MOST_COPIES = 32  # more episodes are played in rounds, since a copy may be a whole simulator
_LONGEST = 10_000  # steps, for an env that declares no limit


class _Round(NamedTuple):
    key: Array
    players: Player  # [N, ...]
    order: Order  # what the copies do next
    returns: Array  # float32 [N]
    lengths: Array  # int32 [N]


def play_on_host(
    key: Array, host: HostEnv, policy: PolicyFn, episodes: int, max_steps: int | None
) -> tuple[Array, Array]:
    """Each episode's return and length. Outside `jit`, this calls the envs with no callback."""
    rounds, limit = math.ceil(episodes / _MOST_COPIES), max_steps or _LONGEST
    blank = host.blueprint.blank(math.ceil(episodes / rounds))
    first = host.first_order(blank.timestep.step)
    begin, go_on = _compiled(_begin, policy), _compiled(_go_on, policy)

    def step(now: _Round) -> _Round:
        return go_on(now, host.exchange("evaluating", now.order), limit)

    def play(index: Any) -> tuple[Array, Array]:
        now = begin(key, index, first, blank)
        if isinstance(now.returns, jax.core.Tracer):
            now = jax.lax.while_loop(lambda now: (now.order.command != WAIT).any(), step, now)
        else:
            while (np.asarray(now.order.command) != WAIT).any():
                now = step(now)
            if max_steps is None and np.max(jax.device_get(now.lengths)) == limit:
                warnings.warn(
                    f"an episode was cut after {limit:,} steps; give the env a time_limit",
                    stacklevel=1,
                )
        return now.returns, now.lengths

    return _joined([play(index) for index in range(rounds)], episodes)  # type: ignore[no-any-return]


def _compiled(function: Callable[..., _Round], policy: Any) -> Callable[..., _Round]:
    """A policy that is made of arrays is an argument, so that new weights compile nothing."""
    kinds = Array | np.ndarray | np.generic | numbers.Number
    if all(isinstance(x, kinds) for x in jax.tree.leaves(policy)):
        return functools.partial(jax.jit(function), policy)
    return jax.jit(functools.partial(function, policy))


def _begin(policy: PolicyFn, key: Array, index: Array, first: Order, blank: Answer) -> _Round:
    own = keys.split(jax.random.fold_in(key, index), len(first.seed) + 1)
    players = jax.vmap(lambda obs: Player.start(policy, obs))(blank.timestep.obs)
    order = first._replace(seed=jax.vmap(new_seed)(own[1:]))
    metrics = blank.timestep.metrics
    return _Round(own[0], players, order, metrics["episode_return"], metrics["episode_length"])


def _go_on(policy: PolicyFn, now: _Round, answer: Answer, limit: Array) -> _Round:
    def act(key: Array, player: Player, action: Array, timestep: Any) -> tuple[Player, Array]:
        player, chosen = player.see(action, timestep).act(policy, key, timestep.obs)
        return player, jnp.asarray(chosen, action.dtype)

    timestep, played = answer.timestep, now.order.command != WAIT
    own = keys.split(now.key, len(played) + 1)
    players, action = jax.vmap(act)(own[1:], now.players, now.order.action, timestep)
    goes_on = played & ~timestep.last & (timestep.step < limit)
    command = jnp.where(goes_on, STEP, WAIT).astype(jnp.int32)
    return _Round(
        own[0],
        players,
        Order(command, answer.ticket, now.order.seed, action),
        jnp.where(played, timestep.metrics["episode_return"], now.returns),
        jnp.where(played, timestep.step, now.lengths),
    )


@functools.partial(jax.jit, static_argnums=1)
def _joined(rounds: list[tuple[Array, Array]], episodes: int) -> tuple[Array, ...]:
    return tuple(jnp.concatenate(part)[:episodes] for part in zip(*rounds, strict=True))
