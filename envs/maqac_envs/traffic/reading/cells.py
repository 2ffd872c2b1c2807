"""Cells of text from a CSV file, however a spreadsheet saved it, and the numbers in them.

pandas would not do: it reads 0,5 as 5 where commas mark thousands, and joins the rows between two
stray quotes into one, both in silence.
"""

import contextlib
import csv
import io
import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from maqac_envs.traffic.recording import Floats

MAX_BYTES = 250_000_000
MAX_ROWS = 2_000_000
HEADER_LINES = 100  # the header is among the first so many
# Beyond ASCII, only the marks between thousands matter, which Windows' code pages share.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
_DELIMITERS = ",;\t|"
_FEWEST_NAMES = 3  # known columns that make a line the header, whatever follows it
_MAX_COLUMNS = 16_384  # as in a spreadsheet
_NUMBER = re.compile(r"\W*\d")
_BLOCK_ROWS = 256  # small enough to stay in the cache, which reads twice as fast as 4,096

_OTHER_MARK = {".": ",", ",": "."}
_DECIMAL = re.compile(r"[-+]?[0-9., ]*([.,])[0-9]+([eE][-+]?[0-9]+)?")
_THOUSANDS_OR_NOT = re.compile(r"[-+]?[1-9][0-9]{0,2}((\.[0-9]{3})+|(,[0-9]{3})+)")
_GROUPS = "[1-9][0-9]{0,2}(?:_[0-9]{3})+|[1-9][0-9]?(?:_[0-9]{2})+_[0-9]{3}"  # or as in India
_IN_THOUSANDS = {
    mark: re.compile(rf"([-+]?(?:{_GROUPS.replace('_', f'[{other} ]')}))([{mark}][0-9]*)?")
    for mark, other in _OTHER_MARK.items()
}
# A minus sign, and what Switzerland and France put between thousands.
_PLAIN = str.maketrans("\u2212'\u2019\u02bc\u00a0\u2009\u202f", "-      ")


def refusal(path: Path, line: int, column: str | None, problem: str) -> ValueError:
    place = f"line {line}" if column is None else f"line {line}, column {column}"
    return ValueError(f"{path}, {place}: {problem}")


@dataclass(frozen=True)
class Block:
    """Some consecutive rows of a table."""

    lines: NDArray[np.int64]  # [n]: where each row starts in the file, from 1
    cells: dict[str, tuple[str, ...]]  # [n] for each known column that the file has
    notes: int  # rows left out for holding text and no numbers
    header: list[str]  # the names of all the file's columns, as it writes them


def read_blocks(path: Path, known: Collection[str]) -> Iterator[Block]:
    """The `known` columns of a file, in at least one block."""
    try:
        with _open(path) as text:
            top = list(itertools.islice(text, HEADER_LINES))
            line, delimiter, header = _find_header(path, top, known)
            places = _places(path, line, header, known)
            rows = _rows(path, itertools.chain(top[line:], text), line, delimiter)
            while True:
                block = list(itertools.islice(rows, _BLOCK_ROWS))
                yield _block(path, block, header, places)
                if len(block) < _BLOCK_ROWS:
                    return
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}; check the path") from None


def _open(path: Path) -> TextIO:
    from charset_normalizer import from_bytes

    if path.is_dir():
        raise ValueError(f"{path} is a folder; give a track file in it, or give it as the root")
    with path.open("rb") as file:
        # The size of a pipe is known only after reading it.
        data = b"" if (size := path.stat().st_size) > MAX_BYTES else file.read(MAX_BYTES + 1)
    if max(size, len(data)) > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB; split it")
    if max(data.count(b"\n"), data.count(b"\r")) > MAX_ROWS + 1:
        raise ValueError(f"{path} is over the limit of {MAX_ROWS:,} rows; split it")
    text = str(from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf).best())
    if "\0" in text[:1024]:
        raise ValueError(f"{path} is not a text file; unpack it, or save it as CSV in UTF-8")
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")  # StringIO takes 4 bytes a letter


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip("\ufeff\"'").lower())


def _find_header(path: Path, top: list[str], known: Collection[str]) -> tuple[int, str, list[str]]:
    """The line and delimiter that show the most known columns. A title may name some, too.

    If none shows enough of them, it is the line with the most names above a row of numbers.
    """
    lines = [
        (number, between, _cells(content, between))
        for (number, content), between in itertools.product(enumerate(top, 1), _DELIMITERS)
    ]

    def known_names(line: tuple[int, str, list[str]]) -> int:
        return len({_column_name(cell) for cell in line[2]}.intersection(known))

    def names(line: tuple[int, str, list[str]]) -> int:
        return len(set(line[2]) - {""})

    if lines and known_names(best := max(lines, key=known_names)) >= _FEWEST_NAMES:
        return best
    numeric = {between: number for number, between, cells in lines if _numbers(cells) > 1}
    named = [x for x in lines if x[0] < numeric.get(x[1], 0) and not _numbers(x[2])]
    if named and names(best := max(named, key=names)) > 1:
        return best
    if not any(content.strip() for content in top):
        raise ValueError(f"{path} is empty; give a track file, with track_id, x, y and the rest")
    raise ValueError(
        f"{path} has no header in its first {HEADER_LINES} lines; give a track file whose header "
        "names track_id, x, y and the rest, with commas, semicolons, tabs or | between them"
    )


def _cells(line: str, delimiter: str) -> list[str]:
    start = line[: csv.field_size_limit()]
    return next(csv.reader([start], delimiter=delimiter, skipinitialspace=True), [])[:_MAX_COLUMNS]


def _numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.match(cell)) for cell in cells)


def _places(path: Path, line: int, header: list[str], known: Collection[str]) -> dict[str, int]:
    names = [_column_name(cell) for cell in header]
    for name in known:
        if names.count(name) > 1:
            raise refusal(path, line, name, "the header has it twice; delete one")
    return {name: names.index(name) for name in known if name in names}


def _rows(
    path: Path, text: Iterable[str], header: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    # Without `strict`, a stray quote would swallow the rest of the file into one cell.
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header + 1
    try:
        for row in reader:
            yield line, row
            line = header + reader.line_num + 1
    except csv.Error as error:
        raise refusal(path, line, None, f"this is not CSV ({error}); check its quotes") from None


def _block(
    path: Path, block: list[tuple[int, list[str]]], header: list[str], places: dict[str, int]
) -> Block:
    lines, rows, notes = [], [], 0
    width, probe = len(header), max(places.values(), default=0)
    for line, row in block:
        # Nearly every row has a digit at the end of its last known column.
        if len(row) != width or not row[probe][-1:].isdigit():
            filled = [cell.strip() for cell in row if cell.strip()]
            if not filled:
                continue
            if _is_note(filled, places):
                notes += 1
                continue
            if "".join(row[width:]).strip():
                raise refusal(
                    path,
                    line,
                    str(width + 1),
                    f"the row has {len(row)} cells and the header {width}; "
                    "remove the extra ones, or quote cells that hold the delimiter, as numbers "
                    "with thousands marks may",
                )
            row = (row + [""] * width)[:width]
        lines.append(line)
        rows.append(row)
    columns = list(zip(*rows, strict=True)) or [()] * width
    cells = {name: columns[place] for name, place in places.items()}
    return Block(np.array(lines, np.int64), cells, notes, header)


def _is_note(filled: list[str], names: Collection[str]) -> bool:
    """A remark, a row of units or the header again."""
    if filled[0].startswith("#") and filled[0][1:2] in " #":  # not a spreadsheet's #N/A
        return len(filled) < len(names)
    if len(filled) == 1 and any(character.isalpha() for character in filled[0]):
        return True
    return not any(_NUMBER.match(cell) for cell in filled)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of the first telling cells use. Alone, 1,046 does not tell."""
    marked = (_DECIMAL.fullmatch(_plain(cell)) for cell in cells if "." in cell or "," in cell)
    telling = (match[1] for match in marked if match and not _THOUSANDS_OR_NOT.fullmatch(match[0]))
    votes = Counter(itertools.islice(telling, 100))
    return votes.most_common(1)[0][0] if votes else None


def parse_numbers(cells: Sequence[str], mark: str, *, whole: bool) -> Floats:
    """float64 [n], with NaN for a cell that is not a number or could be two numbers.

    With a decimal comma, 1.046 is taken as 1046 only in a column of `whole` numbers. Elsewhere it
    may as well come from a file that mixes the marks.
    """
    joined = "\n".join(cells)
    if _OTHER_MARK[mark] not in joined and "_" not in joined:
        plain = cells if mark == "." else [cell.replace(",", ".") for cell in cells]
        plain = plain if all(plain) else [cell or "nan" for cell in plain]
        with contextlib.suppress(ValueError):
            return np.fromiter(map(float, plain), np.float64, len(plain))
    return np.array([_parse(cell, mark, whole) for cell in cells], np.float64)


def _plain(cell: str) -> str:
    return cell.translate(_PLAIN).strip()


def _parse(cell: str, mark: str, whole: bool) -> float:
    cell, other = _plain(cell), _OTHER_MARK[mark]
    match = _IN_THOUSANDS[mark].fullmatch(cell)
    if match and (whole or match[2] or other not in cell):
        cell = cell.replace(other, "").replace(" ", "")
    if other in cell or "_" in cell:  # Python reads 1_0 as 10
        return np.nan
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan
