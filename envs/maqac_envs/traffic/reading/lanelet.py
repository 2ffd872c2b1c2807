"""The lines of a Lanelet2 map, in the metres of its tracks."""

import numbers
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from maqac_envs.traffic.recording import Floats, Origin, Recording

MAX_BYTES = 50_000_000
MAX_DEPTH = 20  # of elements within elements; a map has 3
MAX_POINTS = 10_000_000  # in all lanes, which may share their borders
_FARTHEST = 100.0  # m between a map and tracks that belong on it

# INTERACTION's maps lie beside latitude 0, longitude 0, where the projection is as good as linear.
METRES_PER_DEGREE = (111428.684, 110681.831)

_SOUTHMOST, _NORTHMOST = -80, 84  # degrees; UTM ends there
_OFF_THE_MAP = 1e9  # m, for a place too far from its zone to be projected


@dataclass(frozen=True, eq=False)
class RoadMap:
    """A road, in world metres."""

    # Polylines [n, 2] by Lanelet2's `type` tag, such as "curbstone", "line_thin" or "stop_line".
    # The kind of a dashed line ends in "_dashed".
    lines: dict[str, tuple[Floats, ...]] = field(repr=False)
    lanes: tuple[Floats, ...] = field(default=(), repr=False)  # outlines [n, 2] of the surface


def read_map(path: str | os.PathLike[str], origin: Origin | None = None) -> RoadMap:
    """Read a Lanelet2 `.osm` file, by default with INTERACTION's origin of 0, 0."""
    root = _parse(Path(path))
    nodes = {node.get("id"): _degrees(path, node) for node in _living(root, "node")}
    metres = project(np.array(list(nodes.values())), origin) if nodes else np.zeros((0, 2))
    points = dict(zip(nodes, metres, strict=True))
    ways: dict[str | None, Floats] = {}
    lines: dict[str, list[Floats]] = {}
    for way in _living(root, "way"):
        try:
            line = np.array([points[node.get("ref")] for node in way.iter("nd")])
        except KeyError as error:
            raise ValueError(
                f"{path}: way {way.get('id')} needs node {error.args[0]}, which the map lacks; "
                "restore the map"
            ) from None
        if len(line) < 2:
            continue
        ways[way.get("id")] = line
        tags = _tags(way)
        dashed = "_dashed" if tags.get("subtype") == "dashed" else ""
        lines.setdefault(tags.get("type", "unknown") + dashed, []).append(line)
    if not ways:
        raise ValueError(f"{path} has no ways; give a Lanelet2 .osm map")

    lanes, count = [], 0
    for relation in _living(root, "relation"):
        tags = _tags(relation)
        if tags.get("type") != "lanelet" or tags.get("subtype") in ("crosswalk", "walkway"):
            continue
        sides = {member.get("role"): member.get("ref") for member in relation.iter("member")}
        left, right = (ways.get(sides.get(role, "")) for role in ("left", "right"))
        if left is not None and right is not None:
            if (count := count + len(left) + len(right)) > MAX_POINTS:
                raise ValueError(f"{path} has lanes of over {MAX_POINTS:,} points; cut the map")
            lanes.append(_outline(left, right))
    return RoadMap({kind: tuple(found) for kind, found in lines.items()}, tuple(lanes))


def require_near(road_map: RoadMap, recording: Recording) -> None:
    """Refuse a map that lies elsewhere than the recording's tracks."""
    road = np.concatenate([line for lines in road_map.lines.values() for line in lines])
    cars = np.concatenate([track.position for track in recording.tracks])
    apart = np.maximum(road.min(axis=0) - cars.max(axis=0), cars.min(axis=0) - road.max(axis=0))
    if (distance := np.hypot(*apart.clip(0))) > _FARTHEST:
        given = recording.map_origin
        tried = "" if given is None else f" with the origin {given!r}"
        raise ValueError(
            f"the map {recording.map_path or f'stored with {recording.name}'} lies "
            f"{distance / 1000:,.1f} km from its tracks{tried}; give `maqac expert` the track file "
            "and --map-origin=LAT,LON (map_origin in Python), the degrees at which x = y = 0, or "
            "--map-origin=utm if x and y are UTM coordinates"
        )


class _Builder(ElementTree.TreeBuilder):
    """Refuses the XML that takes far more memory than its size."""

    depth = 0

    def doctype(self, *_: object) -> None:
        raise ValueError("it has a DOCTYPE, whose entities could be of any size")

    def start(self, tag: str, attributes: dict[str, str], /) -> ElementTree.Element:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH}")
        return super().start(tag, attributes)

    def end(self, tag: str, /) -> ElementTree.Element:
        self.depth -= 1
        return super().end(tag)


def _parse(path: Path) -> ElementTree.Element:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES // 10**6} MB")
        return ElementTree.parse(path, ElementTree.XMLParser(target=_Builder())).getroot()
    except (OSError, ValueError, LookupError, ElementTree.ParseError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise ValueError(f"cannot read the map {path} ({cause}); give a Lanelet2 .osm") from None


def _living(root: ElementTree.Element, kind: str) -> list[ElementTree.Element]:
    """The JOSM editor leaves what was deleted in the file, with a mark."""
    return [element for element in root.findall(kind) if element.get("action") != "delete"]


def _tags(element: ElementTree.Element) -> dict[str, str]:
    return {tag.get("k", ""): tag.get("v", "") for tag in element.iter("tag")}


def _degrees(path: str | os.PathLike[str], node: ElementTree.Element) -> tuple[float, float]:
    try:
        longitude, latitude = float(node.get("lon", "")), float(node.get("lat", ""))
    except ValueError:
        longitude = latitude = np.nan
    if not (abs(longitude) <= 180 and abs(latitude) <= 90):
        raise ValueError(
            f"{path}: node {node.get('id')} has lon={node.get('lon')!r} and "
            f"lat={node.get('lat')!r}; both must be numbers of degrees"
        )
    return latitude, longitude


def _outline(left: Floats, right: Floats) -> Floats:
    """Lanes share their borders, so either one may be stored backwards."""
    along = np.linalg.norm(left[[0, -1]] - right[[0, -1]], axis=1).sum()
    against = np.linalg.norm(left[[0, -1]] - right[[-1, 0]], axis=1).sum()
    return np.concatenate([left, right[::-1] if along <= against else right])


def checked_origin(origin: Any) -> Origin | None:
    """`origin` as plain floats; ValueError if it is no place that UTM covers."""
    if origin is None or (isinstance(origin, str) and origin == "utm"):
        return None if origin is None else "utm"
    parts = list(origin) if isinstance(origin, tuple | list) or np.ndim(origin) == 1 else []
    real = all(isinstance(x, numbers.Real) and not isinstance(x, bool) for x in parts)
    if len(parts) == 2 and real and _SOUTHMOST <= parts[0] <= _NORTHMOST and abs(parts[1]) <= 180:
        return float(parts[0]), float(parts[1])
    raise ValueError(
        f"the map's origin must be a latitude from {_SOUTHMOST} to {_NORTHMOST} and a longitude "
        f"from -180 to 180, in degrees, or 'utm', not {origin!r}"
    )


def project(degrees: Floats, origin: Origin | None) -> Floats:
    """x, y [n, 2] for n >= 1 latitudes and longitudes [n, 2]: UTM's metres from `origin`."""
    if origin is None:
        return degrees[:, ::-1] * METRES_PER_DEGREE
    from pyproj import Proj

    latitude, longitude = degrees[0] if origin == "utm" else origin
    utm = Proj(proj="utm", zone=_zone(latitude, longitude), south=bool(latitude < 0), ellps="WGS84")
    metres = np.nan_to_num(np.column_stack(utm(*degrees.T[::-1])), posinf=_OFF_THE_MAP)
    return np.asarray(metres if origin == "utm" else metres - utm(longitude, latitude))


def _zone(latitude: float, longitude: float) -> int:
    """Zones are 6 degrees wide, except off Norway and on Svalbard."""
    if 56 <= latitude < 64 and 3 <= longitude < 6:
        return 32
    if latitude >= 72 and 0 <= longitude < 42:
        return 31 + 2 * int((longitude + 3) // 12)
    return int(longitude // 6 + 30) % 60 + 1
