"""The scripted enemy. Shapes: A allies, M enemies, and then any axes of lanes.

An enemy keeps shooting at its target while it can, and else at the nearest ally in reach. With none
in reach it walks towards a random ally in sight, or across the field if it sees none.
"""

import jax.numpy as jnp
from jax import Array

from maqac_envs.fusion import stored
from maqac_envs.smax.batch_axes import places
from maqac_envs.smax.combat import Bodies, length
from maqac_envs.smax.maps import MOVES, SIDE, Stats
from maqac_envs.smax.state import Intentions


def decide(
    bodies: Bodies, stats: Stats, intentions: Intentions, luck: Array
) -> tuple[Array, Intentions]:
    """The enemies' actions [M, ...], from a uniform draw `luck` for each.

    They number the allies from the last to the first.
    """
    allies = len(bodies.x) - len(luck)
    own = Bodies(*(field[allies:] for field in bodies))
    seen = Bodies(*(field[allies - 1 :: -1, None] for field in bodies))  # [A, 1, ...]
    sight, alive, last = stats.sight[allies:], own.health > 0, intentions.last_attacked_enemy
    east, north = seen.x - own.x, seen.y - own.y
    distance = length(east, north)
    visible = (distance < sight) & alive & (seen.health > 0)
    in_reach = visible & (distance < stats.reach[allies:])
    visible, in_reach = stored((visible, in_reach))
    ally = places(allies, east)
    nearest = jnp.where(in_reach, distance, jnp.inf).argmin(axis=0).astype(jnp.int32)
    target = jnp.where((in_reach & (ally == last)).any(axis=0), last, nearest)
    shoots = in_reach.any(axis=0)

    position = jnp.where(alive[:, None], jnp.stack([own.x, own.y], axis=1), 0)
    is_new = (intentions.default_target == 0).all(axis=1) & (last == -1)
    goal = jnp.where(is_new[:, None], SIDE / 2 - position + SIDE / 2, intentions.default_target)
    rank = jnp.cumsum(visible, axis=0, dtype=jnp.float32)
    followed = stored(visible & (rank == jnp.ceil(rank[-1] * (1 - luck))))
    east, north = (
        jnp.where(visible.any(axis=0), jnp.where(followed, to_ally, 0).sum(axis=0), to_goal)
        for to_ally, to_goal in zip(
            (east, north), jnp.unstack(goal - position, axis=1), strict=True
        )
    )
    move = jnp.stack([north, east, -north, -east]).argmax(axis=0).astype(jnp.int32)
    return jnp.where(shoots, MOVES + target, move), Intentions(goal, jnp.where(shoots, target, -1))
