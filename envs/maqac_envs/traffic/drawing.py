"""Pictures of traffic from above, without OpenGL."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw

from maqac_envs.traffic.reading.lanelet import RoadMap
from maqac_envs.traffic.recording import Floats
from maqac_envs.validation import require_integer

MAX_SIZE = 4096

Colour = tuple[int, int, int]
GROUND: Colour = (226, 232, 218)
ROAD: Colour = (98, 103, 112)
REPLAYED: Colour = (245, 245, 240)
CONTROLLED: Colour = (66, 170, 255)
COLLIDING: Colour = (240, 58, 48)
_DARK: Colour = (30, 34, 42)
_CURB: Colour = (168, 170, 168)
_PAINT: Colour = (235, 235, 235)

# Colours and widths in metres. Other kinds of line, such as "virtual", are not seen on a road.
_LINES = {
    "curbstone": (_CURB, 0.4),
    "road_border": (_CURB, 0.4),
    "guard_rail": (_CURB, 0.4),
    "line_thin": (_PAINT, 0.15),
    "line_thick": (_PAINT, 0.3),
    "stop_line": (_PAINT, 0.45),
    "pedestrian_marking": (_PAINT, 0.15),
    "zebra_marking": (_PAINT, 0.15),
    "bike_marking": (_PAINT, 0.15),
}
_DASH = 1.5  # m

# Outlines [m, 2], in lengths and widths of a car.
_BODY = np.array([[0.5, 0.5], [-0.5, 0.5], [-0.5, -0.5], [0.5, -0.5]])
_WINDSCREEN = np.array([[0.28, 0.4], [0.1, 0.34], [0.1, -0.34], [0.28, -0.4]])
_SUPERSAMPLING = 3


class TopView:
    """Square pictures that show all of `bounds`: (x_min, y_min, x_max, y_max) in world metres.

    x runs to the right and y upwards, at one scale.
    """

    def __init__(self, bounds: ArrayLike, road_map: RoadMap | None = None, size: int = 480) -> None:
        require_integer("size", size)
        if size > MAX_SIZE:
            raise ValueError(f"size must be at most {MAX_SIZE} pixels, not {size}")
        box = np.asarray(bounds, np.float64).ravel()
        if len(box) != 4 or not np.isfinite(box).all() or (box[2:] < box[:2]).any():
            raise ValueError(f"bounds must be (x_min, y_min, x_max, y_max), not {box.tolist()}")
        self.size = int(size)
        self._centre = (box[:2] + box[2:]) / 2
        self._span = max(float((box[2:] - box[:2]).max()), 1.0)
        self._scale = self.size / self._span  # pixels per metre
        self._background = self._draw_road(road_map)

    def draw(
        self, boxes: ArrayLike, colliding: ArrayLike = False, controlled: ArrayLike = False
    ) -> NDArray[np.uint8]:
        """uint8 [size, size, 3], from `boxes` [n, 5] of x, y, heading, length and width.

        Cars are red where `colliding` [n], else blue where `controlled` [n], else white. A box
        with a NaN, as in an empty slot, is left out.
        """
        boxes = np.asarray(boxes, np.float64)
        if boxes.size and (boxes.ndim != 2 or boxes.shape[1] != 5):
            raise ValueError(f"boxes must have shape [n, 5], not {boxes.shape}")
        boxes = boxes.reshape(-1, 5)
        for name, flags in (("colliding", colliding), ("controlled", controlled)):
            if np.shape(flags) not in ((), (len(boxes),)):
                raise ValueError(f"{name} must have shape {(len(boxes),)}, not {np.shape(flags)}")
        ranks = np.where(colliding, 2, np.where(controlled, 1, np.zeros(len(boxes), int)))
        picture = self._background.copy()
        for car in np.argsort(ranks, kind="stable"):  # what matters most ends on top
            if np.isfinite(boxes[car]).all():
                self._draw_car(picture, boxes[car], (REPLAYED, CONTROLLED, COLLIDING)[ranks[car]])
        return np.array(picture)

    def _pixels(self, points: Floats) -> Floats:
        pixels: Floats = (points - self._centre) * [self._scale, -self._scale] + self.size / 2
        return pixels.clip(-1e5, 1e5)  # Pillow draws in 32-bit integers

    def _draw_car(self, picture: Image.Image, box: Floats, colour: Colour) -> None:
        """Only the patch under the car is supersampled, which is what makes a frame quick."""
        cos, sin = np.cos(box[2]), np.sin(box[2])
        body, windscreen = (
            self._pixels(box[:2] + (outline * box[3:]) @ [[cos, sin], [-sin, cos]])
            for outline in (_BODY, _WINDSCREEN)
        )
        low = np.floor(body.min(axis=0) - 1).clip(0, self.size).astype(int)
        high = np.ceil(body.max(axis=0) + 1).clip(0, self.size).astype(int)
        if (high <= low).any():
            return
        area = (int(low[0]), int(low[1]), int(high[0]), int(high[1]))
        width, height = (_SUPERSAMPLING * (high - low)).tolist()
        patch = picture.crop(area).resize((width, height), Image.Resampling.NEAREST)
        pen = ImageDraw.Draw(patch)
        pen.polygon(_flat(_SUPERSAMPLING * (body - low)), colour, _DARK)
        pen.polygon(_flat(_SUPERSAMPLING * (windscreen - low)), _DARK)
        picture.paste(patch.reduce(_SUPERSAMPLING), area)

    def _draw_road(self, road_map: RoadMap | None) -> Image.Image:
        if road_map is None:
            return Image.new("RGB", (self.size, self.size), ROAD)
        factor = min(_SUPERSAMPLING, MAX_SIZE // self.size)
        picture = Image.new("RGB", (factor * self.size,) * 2, GROUND if road_map.lanes else ROAD)
        pen = ImageDraw.Draw(picture)
        for lane in road_map.lanes:
            pen.polygon(_flat(factor * self._pixels(lane)), ROAD)
        for kind, lines in road_map.lines.items():
            if (style := _LINES.get(kind.removesuffix("_dashed"))) is None:
                continue
            width = max(1, round(style[1] * factor * self._scale))
            for line in lines:
                for piece in _dashes(line) if kind.endswith("_dashed") else [line]:
                    pen.line(_flat(factor * self._pixels(piece)), style[0], width, "curve")
        return picture.reduce(factor)


def _flat(points: Floats) -> list[float]:
    return [float(value) for value in points.ravel()]


def _dashes(line: Floats) -> Floats:
    """The ends [m, 2, 2] of the dashes along a polyline."""
    along = np.append(0, np.linalg.norm(np.diff(line, axis=0), axis=1).cumsum())
    count = int(np.clip(along[-1] / (2 * _DASH), 1, 1000))
    ends = (np.arange(2 * count).reshape(count, 2) + 0.5) * along[-1] / (2 * count)
    return np.stack([np.interp(ends, along, values) for values in line.T], axis=-1)
