"""Numbers from cells of text, with a decimal point or a decimal comma."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from maqac_envs.traffic.recording import Floats

_OTHER_MARK = {".": ",", ",": "."}
_DECIMAL = re.compile(r"[-+]?[0-9., ]*([.,])[0-9]+([eE][-+]?[0-9]+)?")
_THOUSANDS_OR_NOT = re.compile(r"[-+]?[1-9][0-9]{0,2}((\.[0-9]{3})+|(,[0-9]{3})+)")
_IN_THOUSANDS = {
    mark: re.compile(rf"([-+]?[1-9][0-9]{{0,2}}(?:[{other} ][0-9]{{3}})+)([{mark}][0-9]*)?")
    for mark, other in _OTHER_MARK.items()
}
# A minus sign, and what Switzerland and France put between thousands.
_PLAIN = str.maketrans("\u2212'\u2019\u00a0\u202f", "-    ")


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
