"""What the allies see. Shapes: A allies, N units."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac_envs.entities import Entities, Layout
from maqac_envs.smax.combat import length
from maqac_envs.smax.maps import MOVES, SIDE, UNITS, Map, stats_of
from maqac_envs.smax.state import Units
from maqac_envs.types import Observation

_SEEN = 7 + len(UNITS)  # health, offset, last move, last attack, cooldown and type
_KNOWN = 4 + len(UNITS)  # health, position, cooldown and type


def observe(map: Map, units: Units, active: Array) -> Observation:
    allies, stats = map.allies, stats_of(units.unit_types)
    alive, position = units.unit_alive, units.unit_positions
    health = (units.unit_health / stats.health)[:, None]
    cooldown = units.unit_weapon_cooldowns[:, None]
    reloading = jnp.clip(cooldown / stats.reload[:, None], 0, 1)
    kind = jax.nn.one_hot(units.unit_types, len(UNITS), dtype=jnp.float32)
    highest = np.repeat(np.float32([map.enemies, allies]), [allies, map.enemies]) + MOVES - 1
    attack = units.prev_attack_actions.astype(jnp.float32)[:, None] / highest[:, None]
    table = [health, jnp.zeros_like(position), units.prev_movement_actions, attack, reloading, kind]

    def others(x: Array) -> Array:
        """[N, ...] to [A, N - 1, ...]: for each ally, all units but itself."""
        is_earlier = np.arange(map.units - 1) < np.arange(allies)[:, None]
        return jnp.where(np.expand_dims(is_earlier, tuple(range(2, x.ndim + 1))), x[:-1], x[1:])

    east, north = (others(x) - x[:allies, None] for x in position.T)
    distance, sight = length(east, north), stats.sight[:allies, None]
    both_live = others(alive) & alive[:allies, None]
    visible = both_live & (distance < sight)
    parts = jnp.concatenate(table, -1), east / sight, north / sight, visible
    shown, east, north, visible = jax.lax.optimization_barrier(parts)
    feature = np.arange(_SEEN)
    seen = jnp.where(feature == 2, north[..., None], others(shown))
    seen = jnp.where(visible[..., None], jnp.where(feature == 1, east[..., None], seen), 0)

    own, known = (
        jnp.where(alive[:, None], jnp.concatenate([health, *middle, kind], -1), 0)
        for middle in [(position / SIDE, reloading), (position, cooldown)]
    )
    world = [known.ravel(), units.unit_teams, units.unit_types]
    moves = alive[:allies, None] | (np.arange(MOVES) == MOVES - 1)
    attacks = (both_live & (distance < stats.reach[:allies, None]))[:, allies - 1 :]
    return Observation(
        agent_state=jnp.concatenate([seen.reshape(allies, -1), own[:allies]], -1),
        global_state=jnp.concatenate(world, dtype=jnp.float32)[None],
        action_mask=jnp.concatenate([moves, attacks], -1),
        active=active,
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
