"""The vehicle rows of a track file, as checked columns of numbers."""

import itertools
import re
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maqac_envs.traffic.reading.cells import (
    Block,
    decimal_mark,
    parse_numbers,
    read_blocks,
    refusal,
)
from maqac_envs.traffic.recording import Floats

MAX_ID = 2**31 - 1
MAX_COORDINATE = 1e7  # m, which admits UTM
MAX_SPEED = 150.0  # m/s
LOST_POINT = (
    "if a spreadsheet took the decimal point for a thousands mark, go back to the original file"
)

MEASURES = ("x", "y", "vx", "vy", "psi_rad", "length", "width")
COLUMNS = ("track_id", "frame_id", "timestamp_ms", "agent_type", *MEASURES)

_RANGES = {
    "case_id": (0, MAX_ID),
    "track_id": (0, MAX_ID),
    "frame_id": (0, MAX_ID // 2),
    "timestamp_ms": (-1e14, 1e14),
    "x": (-MAX_COORDINATE, MAX_COORDINATE),
    "y": (-MAX_COORDINATE, MAX_COORDINATE),
    "vx": (-MAX_SPEED, MAX_SPEED),
    "vy": (-MAX_SPEED, MAX_SPEED),
    "psi_rad": (-100, 100),
    "length": (0.1, 100),
    "width": (0.1, 100),
}
_SHOWN_COLUMNS = 30
_VEHICLES = ("car", "truck", "bus")
_NOT_A_VEHICLE = re.compile(r"pedestrian|person|bicycl|^\s*(cyclist|bike)", re.IGNORECASE)


@dataclass(frozen=True)
class Rows:
    """Rows of one file that remember their lines, so that a refusal can name them."""

    path: Path
    lines: NDArray[np.int64]  # [n]
    columns: dict[str, Floats]  # [n] each; `agent_type` is a number that stands for its text

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, column: str) -> Floats:
        return self.columns[column]

    def take(self, index: NDArray[Any] | slice) -> "Rows":
        columns = {name: values[index] for name, values in self.columns.items()}
        return Rows(self.path, self.lines[index], columns)

    def refusal(self, row: int | np.integer[Any], column: str, problem: str) -> ValueError:
        return refusal(self.path, int(self.lines[row]), column, problem)


def read_rows(path: Path) -> tuple[Rows, Counter[int | None], int]:
    """The vehicles' rows, the number of pedestrians' rows by case, and the number of notes."""
    parts: list[Rows] = []
    pedestrians: Counter[int | None] = Counter()
    notes, mark = 0, None
    for block in read_blocks(path, (*COLUMNS, "case_id")):
        measures = [block.cells[name] for name in MEASURES if name in block.cells]
        mark = mark or decimal_mark(itertools.chain.from_iterable(zip(*measures, strict=True)))
        columns = {
            name: parse_numbers(cells, mark or ".", whole=name not in MEASURES)
            for name, cells in block.cells.items()
            if name != "agent_type"
        }
        walking = _pedestrians(block, columns)
        cases = columns.get("case_id", np.full(len(walking), np.nan))[walking]
        pedestrians.update(int(case) if np.isfinite(case) else None for case in cases)
        notes += block.notes
        if not walking.all():
            _check(path, block, columns, ~walking)
            if "agent_type" in block.cells:
                columns["agent_type"] = _codes(block.cells["agent_type"])
            parts.append(Rows(path, block.lines, columns).take(~walking))
    if not parts:
        content = "only pedestrians and bicycles" if pedestrians else "a header and no rows"
        raise ValueError(f"{path} has {content}; give a vehicle_tracks_NNN.csv with vehicles")
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0].columns}
    return Rows(path, np.concatenate([part.lines for part in parts]), columns), pedestrians, notes


def _codes(kinds: tuple[str, ...]) -> Floats:
    codes = {kind: zlib.crc32(kind.strip().lower().encode()) for kind in set(kinds)}
    return np.array([codes[kind] for kind in kinds], np.float64)


def _pedestrians(block: Block, columns: dict[str, Floats]) -> NDArray[np.bool_]:
    """Those whose type says so, and those of no known type with a text id and no size."""
    blank = np.full(len(block.lines), np.nan)
    kinds = block.cells.get("agent_type", ("",) * len(blank))
    walks = {kind: bool(_NOT_A_VEHICLE.search(kind)) for kind in set(kinds)}
    walking = np.array([walks[kind] for kind in kinds], bool)
    if "track_id" in columns:
        sized = (columns.get("length", blank) > 0) | (columns.get("width", blank) > 0)
        placed = np.isfinite(columns.get("x", blank))
        for row in np.flatnonzero(np.isnan(columns["track_id"]) & placed & ~sized & ~walking):
            named = bool(block.cells["track_id"][row].strip())
            walking[row] = named and kinds[row].strip().lower() not in _VEHICLES
    return walking


def _check(
    path: Path, block: Block, columns: dict[str, Floats], vehicle: NDArray[np.bool_]
) -> None:
    """Refuse the first cell that a vehicle needs and that holds no number in range."""
    clock = next((name for name in ("timestamp_ms", "frame_id") if name in columns), "timestamp_ms")
    needed = ["track_id", clock, *MEASURES]
    if missing := [name for name in needed if name not in columns]:
        names = ", ".join(missing).replace("timestamp_ms", "timestamp_ms (or frame_id)")
        found = [_shown(name.strip()) for name in block.header if name.strip()]
        more = f" and {left:,} more" if (left := len(found) - _SHOWN_COLUMNS) > 0 else ""
        raise ValueError(
            f"{path} has no column {names}; its header has {', '.join(found[:_SHOWN_COLUMNS])}"
            f"{more}; rename or add the columns, with values in m, m/s, radians and ms"
        )
    if "case_id" in columns:
        needed.insert(0, "case_id")
    bad = np.zeros((len(vehicle), len(needed)), bool)
    for index, name in enumerate(needed):
        values, (low, high) = columns[name], _RANGES[name]
        bad[:, index] = ~((low <= values) & (values <= high))
        if name.endswith("_id"):
            bad[:, index] |= values != np.rint(values)
    for row, index in np.argwhere(bad & vehicle[:, None])[:1]:
        name = needed[index]
        problem = _problem(name, block.cells[name][row].strip(), columns[name][row])
        raise refusal(path, block.lines[row], name, problem)


def _problem(name: str, cell: str, value: float) -> str:
    if not cell:
        return "the cell is empty, or the file is cut off here; fill it in or delete the line"
    shown = _shown(cell)
    if np.isnan(value) and re.fullmatch(r"[-+]?[0-9]*[.,][0-9.,]+", cell):
        if cell.count(".") > 1 and "," not in cell:
            return f"{shown} is ambiguous; {LOST_POINT}"
        return f"{shown} is ambiguous; use one decimal mark throughout, and none for thousands"
    low, high = _RANGES[name]
    kind = "a whole number" if name.endswith("_id") else "a number"
    if np.isfinite(value):
        kind += f" from {low:,.15g} to {high:,.15g}"
    if name in MEASURES and value == np.rint(value) and 1000 <= abs(value) <= 1000 * high:
        return f"{shown} is not {kind}; {LOST_POINT}"
    return f"{shown} is not {kind}; correct it or delete the line"


def _shown(cell: str) -> str:
    return repr(cell if len(cell) <= 30 else cell[:27] + "...")
