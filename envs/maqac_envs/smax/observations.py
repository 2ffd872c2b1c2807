"""What the allies see. Shapes: A allies, N units."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac_envs.entities import Entities, Layout
from maqac_envs.fusion import stored
from maqac_envs.smax.batch_axes import places, with_batch_last
from maqac_envs.smax.combat import length
from maqac_envs.smax.maps import MOVES, SIDE, UNITS, Map, Stats, stats_of
from maqac_envs.smax.state import Units
from maqac_envs.types import Observation

_SEEN = 7 + len(UNITS)  # health, offset, last move, last attack, cooldown and type
_KNOWN = 4 + len(UNITS)  # health, position, cooldown and type


def observe(map: Map, units: Units, active: Array) -> Observation:
    arrays = with_batch_last(functools.partial(_observed, map), units, stats_of(units.unit_types))
    return Observation(*arrays, active=active)


def _observed(map: Map, units: Units, stats: Stats) -> tuple[Array, Array, Array]:
    """The agents' states, the global state and the legal actions, for any axes of lanes."""
    allies, alive, position = map.allies, units.unit_alive, units.unit_positions
    lanes, unit = alive.shape[1:], places(map.units, alive)
    health = (units.unit_health / stats.health)[:, None]
    cooldown = units.unit_weapon_cooldowns[:, None]
    reloading = jnp.clip(cooldown / stats.reload[:, None], 0, 1)
    kind = jax.nn.one_hot(units.unit_types, len(UNITS), dtype=jnp.float32, axis=1)
    highest = jnp.where(unit < allies, map.enemies, allies) + MOVES - 1
    attack = (units.prev_attack_actions / highest).astype(jnp.float32)[:, None]
    shown = [health, position, units.prev_movement_actions, attack, reloading, kind]

    def others(x: Array) -> Array:
        """[N, ...] to [A, N - 1, ...]: for each ally, all units but itself."""
        is_earlier = np.arange(map.units - 1) < np.arange(allies)[:, None]
        return jnp.where(np.expand_dims(is_earlier, tuple(range(2, x.ndim + 1))), x[:-1], x[1:])

    distance = length(*(others(x) - x[:allies, None] for x in jnp.unstack(position, axis=1)))
    distance = jnp.where(others(alive) & alive[:allies, None], distance, jnp.inf)
    # Of all that is shown, only the position is relative to the observer.
    rest = [(0, 0), (1, _SEEN - 3), *[(0, 0)] * len(lanes)]
    origin = jnp.pad(position[:allies], rest)
    sight = stats.sight[:allies, None]
    scale = jnp.pad(jnp.repeat(1 / sight, 2, axis=1), rest, constant_values=1)
    table, distance, origin, scale = stored((jnp.concatenate(shown, 1), distance, origin, scale))
    seen = (others(table) - origin[:, None]) * scale[:, None]
    seen = stored(jnp.where((distance < sight)[:, :, None], seen, 0).reshape(allies, -1, *lanes))

    own, known = (
        jnp.where(alive[:, None], jnp.concatenate([health, *middle, kind], 1), 0)
        for middle in [(position / SIDE, reloading), (position, cooldown)]
    )
    world = [known.reshape(-1, *lanes), units.unit_teams, units.unit_types]
    moves = alive[:allies, None] | (places(MOVES, alive) == MOVES - 1)
    return (
        jnp.concatenate([seen, stored(own[:allies])], 1),
        jnp.concatenate(world, dtype=jnp.float32)[None],
        jnp.concatenate([moves, (distance < stats.reach[:allies, None])[:, allies - 1 :]], 1),
    )


def entities_of(allies: int, enemies: int, *, discrete: bool = True) -> dict[str, Layout]:
    """The `entities` and `global_entities` of a spec, for a battle against scripted enemies."""

    def seen(name: str, first: int, count: int, action: int | None = None) -> Entities:
        where = {"start": first * _SEEN, "count": count, "size": _SEEN}
        return Entities(name=name, offset=(1, 2), first_action=action, **where)

    friends = [seen("allies", 0, allies - 1)] if allies > 1 else []
    units = allies + enemies
    return {
        "entities": (*friends, seen("enemies", allies - 1, enemies, MOVES if discrete else None)),
        "global_entities": (
            Entities(name="allies", start=0, count=allies, size=_KNOWN),
            Entities(name="enemies", start=allies * _KNOWN, count=enemies, size=_KNOWN),
            Entities(name="types", start=units * (_KNOWN + 1), count=units, size=1),
        ),
    }
