"""The lines of a Lanelet2 map, as the INTERACTION dataset places them."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from maqac_envs.traffic.recording import Floats

# The maps lie beside latitude 0, longitude 0, where their UTM projection is as good as linear.
METRES_PER_DEGREE = (111428.684, 110681.831)
MAX_BYTES = 50_000_000


@dataclass(frozen=True, eq=False)
class RoadMap:
    """A road, in world metres."""

    # Polylines [n, 2] by Lanelet2's `type` tag, such as "curbstone", "line_thin" or "stop_line".
    # The kind of a dashed line ends in "_dashed".
    lines: dict[str, tuple[Floats, ...]] = field(repr=False)
    lanes: tuple[Floats, ...] = field(default=(), repr=False)  # outlines [n, 2] of the surface


def read_map(path: str | os.PathLike[str]) -> RoadMap:
    """Read a Lanelet2 `.osm` file."""
    root = _parse(Path(path))
    points = {node.get("id"): _point(path, node) for node in _living(root, "node")}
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

    lanes = []
    for relation in _living(root, "relation"):
        tags = _tags(relation)
        if tags.get("type") != "lanelet" or tags.get("subtype") in ("crosswalk", "walkway"):
            continue
        sides = {member.get("role"): member.get("ref") for member in relation.iter("member")}
        left, right = (ways.get(sides.get(role, "")) for role in ("left", "right"))
        if left is not None and right is not None:
            lanes.append(_outline(left, right))
    return RoadMap({kind: tuple(found) for kind, found in lines.items()}, tuple(lanes))


def _parse(path: Path) -> ElementTree.Element:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES // 10**6} MB")
        return ElementTree.parse(path).getroot()
    except (OSError, ValueError, LookupError, ElementTree.ParseError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise ValueError(f"cannot read the map {path} ({cause}); give a Lanelet2 .osm") from None


def _living(root: ElementTree.Element, kind: str) -> list[ElementTree.Element]:
    """The JOSM editor leaves what was deleted in the file, with a mark."""
    return [element for element in root.findall(kind) if element.get("action") != "delete"]


def _tags(element: ElementTree.Element) -> dict[str, str]:
    return {tag.get("k", ""): tag.get("v", "") for tag in element.iter("tag")}


def _point(path: str | os.PathLike[str], node: ElementTree.Element) -> tuple[float, float]:
    try:
        longitude, latitude = float(node.get("lon", "")), float(node.get("lat", ""))
    except ValueError:
        longitude = latitude = np.nan
    if not (abs(longitude) <= 180 and abs(latitude) <= 90):
        raise ValueError(
            f"{path}: node {node.get('id')} has lon={node.get('lon')!r} and "
            f"lat={node.get('lat')!r}; both must be numbers of degrees"
        )
    return METRES_PER_DEGREE[0] * longitude, METRES_PER_DEGREE[1] * latitude


def _outline(left: Floats, right: Floats) -> Floats:
    """Lanes share their borders, so either one may be stored backwards."""
    along = np.linalg.norm(left[[0, -1]] - right[[0, -1]], axis=1).sum()
    against = np.linalg.norm(left[[0, -1]] - right[[-1, 0]], axis=1).sum()
    return np.concatenate([left, right[::-1] if along <= against else right])
