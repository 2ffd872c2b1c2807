"""Pictures of SMAX battles from above. Shapes: T rows, N units."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from maqac_envs.rendering.canvas import BLUE, DARK, GROUND, RED, Canvas, Colour, square_around
from maqac_envs.rendering.world_lookup import Arena
from maqac_envs.smax.maps import MOVES

# Corners, turn and size in radii of the marine, marauder, stalker, zealot, zergling and hydralisk.
_SHAPES = ((0, 0, 1.0), (4, 45, 1.2), (4, 0, 1.2), (3, 0, 1.4), (3, 180, 1.4), (6, 0, 1.1))
_WALL: Colour = (98, 103, 112)
_FALLEN: Colour = (170, 174, 168)
_HEALTH: Colour = (70, 200, 90)
_MARGIN = 2.0


class BattleView:
    """Shows `units`, a state's `unit_...` arrays [T, N, ...], at any time between two rows."""

    def __init__(self, arena: Arena, units: Any, size: int) -> None:
        self._arena, self._units, self._size = arena, units, size
        self._corners = square_around(units.unit_positions.reshape(-1, 2), _MARGIN)

    def draw(self, time: float) -> NDArray[np.uint8]:
        """uint8 [size, size, 3]. The end of a battle stands still until the next begins."""
        units, arena, row = self._units, self._arena, int(time)
        goes_on = row + 1 < len(units.step) and units.step[row + 1] > units.step[row]
        after = row + bool(goes_on)
        positions, health = (
            x[row] + (time - row) * (x[after] - x[row])
            for x in (units.unit_positions, units.unit_health)
        )
        alive, types = units.unit_alive[row], units.unit_types[row]
        colours = [RED if team else BLUE for team in units.unit_teams[row]]
        canvas = Canvas(self._corners, self._size, _WALL)
        canvas.box((0, 0), arena.extent, GROUND)
        for position in positions[~alive]:
            for arm in np.array([[0.25, 0.25], [0.25, -0.25]]):
                canvas.line([position - arm, position + arm], 0.1, _FALLEN)
        for unit, target in self.shots(row) if goes_on else []:
            canvas.line(positions[[unit, target]], 0.13, colours[unit])
        for unit in np.flatnonzero(alive).tolist():
            corners, turn, scale = _SHAPES[types[unit] % len(_SHAPES)]
            radius = scale * arena.radii[types[unit]]
            canvas.shape(positions[unit], radius, colours[unit], corners, turn)
        for unit in np.flatnonzero(alive).tolist():
            start = positions[unit] + [-0.5, arena.radii[types[unit]] + 0.25]
            share = np.clip(health[unit] / arena.health[types[unit]], 0, 1)
            for width, colour in [(1.0, DARK), (share, _HEALTH)]:
                canvas.box(start, start + np.array([width, 0.16]), colour)
        return canvas.finish()

    def shots(self, row: int) -> list[tuple[int, int]]:
        """Who hit whom between this row and the next."""
        units = self._units
        allies = int((units.unit_teams[row] == 0).sum())
        slot = units.prev_attack_actions[row + 1] - MOVES
        # An order to attack may come to nothing, but only a shot sets a cooldown back.
        before, after = units.unit_weapon_cooldowns[row : row + 2]
        fired = (slot >= 0) & (after > before - self._arena.seconds + 1e-3)
        targets = np.where(units.unit_teams[row] == 0, allies + slot, allies - 1 - slot)
        return [(int(unit), int(targets[unit]) % len(slot)) for unit in np.flatnonzero(fired)]
