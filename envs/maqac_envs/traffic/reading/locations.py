"""Where the INTERACTION dataset keeps its track files and maps, and what they are called."""

import numbers
import os
import re
from pathlib import Path

from maqac_envs.files import user_path
from maqac_envs.validation import require_integer, require_known

LOCATIONS = (
    "DR_USA_Roundabout_FT",
    "DR_CHN_Roundabout_LN",
    "DR_DEU_Roundabout_OF",
    "DR_USA_Roundabout_EP",
    "DR_USA_Roundabout_SR",
)

TRACK_FOLDERS = ("recorded_trackfiles", "datasets/trackfiles", "trackfiles")
_TRACK_FILE = re.compile(r"vehicle_tracks_([0-9]+)\.csv", re.IGNORECASE)
_SPLIT = re.compile(r"(?<=.)_(train|val|test|obs)$")  # version 1.2 has <location>_train.csv


def location_name(loc: int | str) -> str:
    """The location that a number from 0 to 4 stands for. Any other text is a name already."""
    if isinstance(loc, str) and not re.fullmatch(r"([-+]?[0-9]+)?", loc):
        return loc
    if isinstance(loc, str | numbers.Integral) and not isinstance(loc, bool) and loc != "":
        number = int(loc)
        if 0 <= number < len(LOCATIONS):
            return LOCATIONS[number]
    choices = ", ".join(f"{number} = {name}" for number, name in enumerate(LOCATIONS))
    raise ValueError(f"loc must be a location's name or number ({choices}), not {loc!r}")


def track_files(
    root: str | os.PathLike[str], *, loc: int | str = 0, track: int = 0, all_tracks: bool = False
) -> list[Path]:
    """One track file of a location under the dataset's `root`, or all of them in order."""
    require_integer("track", track, minimum=0)
    folder = _location_folder(user_path(root), location_name(loc))
    found = sorted(
        (int(match[1]), path)
        for path in folder.glob("*")
        if (match := _TRACK_FILE.fullmatch(path.name))
    )
    if not found:
        raise ValueError(f"{folder} has no vehicle_tracks_NNN.csv; copy the recordings there")
    chosen = [path for number, path in found if all_tracks or number == track]
    if not chosen:
        tracks = ", ".join(str(number) for number, _ in found)
        raise ValueError(f"{folder} has no vehicle_tracks_{track:03d}.csv; its tracks are {tracks}")
    return chosen


def _location_folder(root: Path, location: str) -> Path:
    folders: dict[str, Path] = {}
    for parent in TRACK_FOLDERS:
        for folder in sorted((root / parent).glob("*/")):
            folders.setdefault(folder.name, folder)
    if not folders:
        raise ValueError(
            f"{root} has neither recorded_trackfiles/<location>/ nor datasets/trackfiles/"
            "<location>/; give the folder that holds one of them as the root"
        )
    if location in LOCATIONS and location not in folders:
        raise ValueError(f"{root} has no recordings of {location}; it has {', '.join(folders)}")
    require_known("location", location, folders)
    return folders[location]


def identify(path: Path) -> tuple[str, str, int | None]:
    """The name, location and track number of a track file."""
    match = _TRACK_FILE.fullmatch(path.name)
    if match is None:
        return path.stem, _SPLIT.sub("", path.stem), None
    location, track = _folder(path).name or "recording", int(match[1])
    return f"{location}_track{track:03d}", location, track


def find_map(path: Path, location: str) -> Path | None:
    """`<location>.osm` beside a track file, or in the `maps` folder of its dataset."""
    folder = _folder(path)
    above = [folder, *folder.parents[:3]]
    places = [folder, *(parent / maps for parent in above for maps in ("maps", "datasets/maps"))]
    candidates = (place / f"{location}.osm" for place in places)
    # Unlike Path.is_file, this does not raise where a folder above is closed to the user.
    return next(filter(os.path.isfile, candidates), None)


def _folder(path: Path) -> Path:
    """Links are not followed: a dataset is often put together from them."""
    return Path(os.path.normpath(path.absolute())).parent
