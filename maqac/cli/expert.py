"""Turn traffic recordings into a dataset of expert driving."""

import argparse
import json
import shlex
import sys
from pathlib import Path
from typing import Any

from maqac.cli.values import add_env_option, integer
from maqac_rollout.traffic.expert import Expert, choose_sources
from maqac_rollout.traffic.replay_summaries import Summary, describe_collisions

_MAX_COUNT = 100_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, "(default: %(default)s)"
    add(
        "files",
        metavar="TRACKS.csv",
        type=Path,
        nargs="*",
        help="INTERACTION track files (default: a synthetic recording, unless --root is given)",
    )
    add("--root", metavar="DIR", type=Path, help="the folder that holds recorded_trackfiles/")
    add("--loc", metavar="L", help="a location under --root, by name or 0 to 4 (default: 0)")
    add(
        "--track",
        metavar="N",
        type=integer,
        help="the track file under --root, or else the first synthetic seed (default: 0)",
    )
    add("--all-tracks", action="store_true", help="every track file of the location")
    add("--count", metavar="N", type=integer, help="synthetic recordings to make (default: 1)")
    add("--out", metavar="DIR", type=Path, default="expert_data", help=f"the dataset {default}")
    add(
        "--controller",
        metavar="C",
        default="smooth",
        help=f"smooth for labels to learn from, or exact for intersim's {default}",
    )
    add(
        "--mu",
        metavar="X",
        type=float,
        default=0.0,
        help=f"the exact controller's penalty on acceleration {default}",
    )
    add_env_option(parser, "an option of the traffic env, such as control=one")
    add("--strict", action="store_true", help="refuse a recording whose replay has a collision")
    add("--json", action="store_true", help="print one JSON object a line for each recording")


def run(arguments: dict[str, Any], started: float) -> None:
    out, controller, mu, strict = (arguments[key] for key in ("out", "controller", "mu", "strict"))
    expert = Expert(out, controller, mu, strict, dict(arguments["env_option"]))
    saved, errors = 0, []
    for outcome in expert.run(_sources(arguments)):
        if isinstance(outcome, ValueError):
            errors.append(outcome)
            continue
        saved += outcome["entry"] is not None
        print(json.dumps(outcome) if arguments["json"] else _describe(outcome), flush=True)
        if outcome["collisions"] and not strict:
            _tell("warning", describe_collisions(outcome))
        if outcome["map_error"]:
            _tell("warning", outcome["map_error"])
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
    if not 1 <= count <= _MAX_COUNT:
        raise ValueError(f"--count must be from 1 to {_MAX_COUNT:,}, not {count:,}")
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
    return "\n".join(lines)


def _tell(kind: str, message: str) -> None:
    print(f"maqac: {kind}: {' '.join(message.splitlines())}", file=sys.stderr)
