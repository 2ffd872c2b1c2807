"""Pictures of MPE from above. Shapes: T rows, N bodies, agents first."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from maqac_envs.rendering.canvas import BLUE, RED, Canvas, Colour, square_around
from maqac_envs.rendering.world_lookup import Particles

_OBSTACLE: Colour = (98, 103, 112)
_LANDMARK: Colour = (190, 196, 186)
_GOAL: Colour = (70, 200, 90)
_START = np.array([[-1.0, -1.0], [1.0, 1.0]])  # where the bodies begin
_FURTHEST = 3.0  # nothing keeps an agent from flying off, and the rest should stay legible
_MARGIN = 0.2


class ParticleView:
    """Shows `bodies`, a state whose arrays have a leading axis of rows."""

    def __init__(self, world: Particles, bodies: Any, size: int) -> None:
        self._world, self._bodies, self._size = world, bodies, size
        visited = np.nan_to_num(bodies.p_pos.reshape(-1, 2)).clip(-_FURTHEST, _FURTHEST)
        self._corners = square_around(np.concatenate([visited, _START]), _MARGIN)

    def draw(self, row: int) -> NDArray[np.uint8]:
        """uint8 [size, size, 3]."""
        world, agents, goal = self._world, len(self._world.is_adversary), self._bodies.goal
        goals = [] if goal is None else (agents + np.ravel(goal[row])).tolist()
        canvas = Canvas(self._corners, self._size)
        # Small things end on top of large ones, so that an agent does not hide its landmark.
        for body in np.argsort(-world.radii, kind="stable"):
            if body < agents:
                colour = RED if world.is_adversary[body] else BLUE
            else:
                colour = _GOAL if body in goals else _OBSTACLE if world.solid[body] else _LANDMARK
            if np.isfinite(position := self._bodies.p_pos[row, body]).all():
                canvas.shape(position, world.radii[body], colour)
        return canvas.finish()
