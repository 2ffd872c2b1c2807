"""Turn traffic recordings into a dataset of expert driving."""

import argparse
import json
import shlex
import sys
from pathlib import Path
from typing import Any

from maqac.cli.values import add_env_option, integer
from maqac_envs.traffic.recording import Origin
from maqac_envs.traffic.simulation.scene_loading import MAX_RECORDINGS
from maqac_rollout.traffic.expert import Expert, choose_sources
from maqac_rollout.traffic.labels import Summary, describe_noise, list_warnings

_EPILOG = """\
Every car is driven along its recorded route, and the accelerations that keep it
on schedule become the labels for a learner. Each recording becomes one file in
the dataset's folder, and an existing file is never replaced.

examples:
  maqac expert --count 12                       twelve synthetic recordings
  maqac expert vehicle_tracks_000.csv           one track file
  maqac expert --root INTERACTION --all-tracks  all recordings of one roundabout
  maqac expert town.csv --map-origin=49.0,8.4   tracks with the map town.osm
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog, parser.formatter_class = _EPILOG, argparse.RawDescriptionHelpFormatter
    add = parser.add_argument_group("which recordings to replay").add_argument
    add(
        "files",
        metavar="TRACKS.csv",
        type=Path,
        nargs="*",
        help="track files in the format of the INTERACTION dataset, or an earlier dataset to label "
        "again; with neither these nor --root, the recordings are synthetic",
    )
    add(
        "--root",
        metavar="DIR",
        type=Path,
        help="your copy of the INTERACTION dataset: the folder that holds recorded_trackfiles/",
    )
    add(
        "--loc",
        metavar="NAME",
        help="the location under --root: its folder's name, or 0 to 4 for one of the five "
        "roundabouts (default: 0, which is DR_USA_Roundabout_FT)",
    )
    add(
        "--track",
        metavar="N",
        type=integer,
        help="the number of the location's track file, or without --root the seed of the first "
        "synthetic recording (default: 0)",
    )
    add("--all-tracks", action="store_true", help="take every track file of the location")
    add(
        "--count",
        metavar="N",
        type=integer,
        help="how many synthetic recordings to make (default: 1)",
    )
    add(
        "--map-origin",
        metavar="LAT,LON",
        type=_origin,
        help="for a map in true degrees, the latitude and longitude at which the tracks have "
        "x = y = 0, or utm if x and y are UTM coordinates; south of the equator, write it as "
        "--map-origin=-33.9,151.2 (default: 0,0, as in INTERACTION's maps)",
    )

    add = parser.add_argument_group("how to label them").add_argument
    add(
        "--controller",
        metavar="NAME",
        default="smooth",
        help="smooth filters the tracker's noise out, and gives labels to learn from; exact "
        "follows every raw position, as the intersim simulator does (default: %(default)s)",
    )
    add(
        "--mu",
        metavar="X",
        type=float,
        default=0.0,
        help="how much the exact controller avoids large accelerations (default: %(default)s)",
    )
    add(
        "--strict",
        action="store_true",
        help="do not save a recording in whose replay cars collide; by default that is a warning",
    )

    add = parser.add_argument_group("what to write").add_argument
    add(
        "--out",
        metavar="DIR",
        type=Path,
        default="expert_data",
        help="the dataset's folder, to which files are added (default: %(default)s)",
    )
    add("--json", action="store_true", help="print each recording's summary as one line of JSON")
    add_env_option(
        parser, "an option of the traffic env whose observations are stored, such as control=one"
    )


def _origin(text: str) -> Origin:
    if text.lower() == "utm":
        return "utm"
    try:
        latitude, longitude = map(float, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected a latitude and a longitude in degrees, like 49.01,8.4, or utm, not {text!r}"
        ) from None
    return latitude, longitude


def run(arguments: dict[str, Any], started: float) -> None:
    out, controller, mu, strict = (arguments[key] for key in ("out", "controller", "mu", "strict"))
    options = dict(arguments["env_option"])
    expert = Expert(out, controller, mu, strict, options, arguments["map_origin"])
    saved, errors = 0, []
    for outcome in expert.run(_sources(arguments)):
        if isinstance(outcome, ValueError):
            errors.append(outcome)
            continue
        saved += outcome["entry"] is not None
        print(json.dumps(outcome) if arguments["json"] else _describe(outcome), flush=True)
        for warning in list_warnings(outcome):
            _tell("warning", warning)
    if saved and not arguments["json"]:
        print(f"Next: maqac train --algo bc --env traffic --data {shlex.quote(str(out))}")
    if errors:
        for error in errors[:-1]:
            _tell("error", str(error))
        raise errors[-1]


def _sources(arguments: dict[str, Any]) -> list[Any]:
    """Paths, or seeds of synthetic recordings."""
    files, count = arguments["files"] or None, arguments["count"]
    if count is not None and (files or arguments["root"]):
        raise ValueError("--count makes synthetic recordings; leave it out, or give no files")
    sources = choose_sources(files, *(arguments[k] for k in ("root", "loc", "track", "all_tracks")))
    if count is None:
        return sources
    if not 1 <= count <= MAX_RECORDINGS:
        raise ValueError(f"--count must be from 1 to {MAX_RECORDINGS:,}, not {count:,}")
    return list(range(sources[0], sources[0] + count))


def _describe(summary: Summary) -> str:
    lines = [
        f"{summary['entry'] or summary['name']}: {summary['rows']:,} rows, "
        f"{summary['vehicles']:,} vehicles, within {summary['max_deviation_m']:.2f} m, "
        f"action s.d. {summary['action_std']:.2f} m/s^2, collisions: {len(summary['collisions'])}"
    ]
    if repairs := summary["repairs"]:
        counts = (f"{kind.replace('_', ' ')}: {count:,}" for kind, count in repairs.items())
        lines.append(f"  skipped or repaired: {', '.join(counts)}")
    if summary["noisy_vehicles"] and summary["controller"] == "smooth":
        clipped = f"{100 * summary['clipped_share']:.3g}% of the labels are clipped"
        lines.append(f"  filtered more strongly: {describe_noise(summary)}; {clipped}")
    return "\n".join(lines)


def _tell(kind: str, message: str) -> None:
    print(f"maqac: {kind}: {' '.join(message.splitlines())}", file=sys.stderr)
