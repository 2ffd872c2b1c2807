"""The state of a battle. Shapes: N units, allies first, of which M are enemies.

It has the fields of JaxMARL's, so a checkpoint goes on in either simulator.
"""

from flax.struct import PyTreeNode
from jax import Array


class Units(PyTreeNode):
    done: Array  # bool []
    step: Array  # int32 []
    unit_positions: Array  # [N, 2]
    unit_alive: Array  # bool [N]
    unit_teams: Array  # [N]: 0 for allies and 1 for enemies
    unit_health: Array  # [N]
    unit_types: Array  # uint8 [N]
    unit_weapon_cooldowns: Array  # [N]: seconds; a unit can fire once this is 0 or less
    prev_movement_actions: Array  # [N, 2]: directions
    prev_attack_actions: Array  # int32 [N]: 0 for a unit that did not attack


class Intentions(PyTreeNode):
    """What the scripted enemies remember."""

    default_target: Array  # [M, 2]: where each heads while it sees nobody
    last_attacked_enemy: Array  # int32 [M]: an ally, counted from the last; -1 for none


class Field(PyTreeNode):
    state: Units
    enemy_policy_state: Intentions


class BattleState(PyTreeNode):
    inner: Field
    step: Array  # int32 []
    active: Array  # bool [A]
