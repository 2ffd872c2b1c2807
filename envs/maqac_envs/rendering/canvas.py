"""Smooth flat shapes at world coordinates, without OpenGL."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw

Colour = tuple[int, int, int]
Floats = NDArray[np.floating]

GROUND: Colour = (232, 235, 226)
DARK: Colour = (30, 34, 42)
BLUE: Colour = (46, 140, 240)
RED: Colour = (232, 72, 58)

_SUPERSAMPLING = 3
_LARGEST = 4096  # pixels a side, supersampled
_CIRCLE = 40  # corners


def square_around(points: Floats, margin: float) -> Floats:
    """The corners [2, 2] of the smallest square with `margin` around `points` [n, 2]."""
    low, high = points.min(axis=0), points.max(axis=0)
    corners: Floats = (low + high) / 2 + np.array([[-1], [1]]) * ((high - low).max() / 2 + margin)
    return corners


class Canvas:
    """One square picture of the world between `corners` [2, 2], with y upwards."""

    def __init__(self, corners: Floats, size: int, colour: Colour = GROUND) -> None:
        self._factor = max(1, min(_SUPERSAMPLING, _LARGEST // size))
        side = self._factor * size
        self._top_left = np.array([corners[0, 0], corners[1, 1]])
        self._scale = side / float(corners[1, 0] - corners[0, 0])
        self._picture = Image.new("RGB", (side, side), colour)
        self._pen = ImageDraw.Draw(self._picture)

    def shape(
        self, centre: Floats, radius: float, colour: Colour, corners: int = 0, turn: float = 0
    ) -> None:
        """An outlined disc, or a regular polygon with a corner `turn` degrees from the top."""
        angles = np.radians(turn) + np.linspace(0, 2 * np.pi, (corners or _CIRCLE) + 1)
        outline = self._pixels(centre + radius * np.stack([np.sin(angles), np.cos(angles)], -1))
        self._pen.polygon(outline, colour)
        self._pen.line(outline, DARK, self._factor)

    def line(self, ends: ArrayLike, width: float, colour: Colour) -> None:
        self._pen.line(self._pixels(ends), colour, max(self._factor, round(width * self._scale)))

    def box(self, low: ArrayLike, high: ArrayLike, colour: Colour) -> None:
        left, bottom, right, top = self._pixels([np.asarray(low), np.asarray(high)])
        self._pen.rectangle((left, top, right, bottom), colour)

    def finish(self) -> NDArray[np.uint8]:
        """uint8 [size, size, 3]."""
        return np.array(self._picture.reduce(self._factor))

    def _pixels(self, points: ArrayLike) -> list[float]:
        pixels = (np.asarray(points, float) - self._top_left) * [self._scale, -self._scale]
        return [float(x) for x in pixels.clip(-1e5, 1e5).ravel()]  # Pillow counts in 32 bits
