"""Put a user's text into a figure as it is: no mathematics, no LaTeX and no empty boxes."""

import functools
import textwrap
from collections.abc import Iterable

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text


def write(label: Text, text: str, *, columns: int | None = None) -> None:
    """Make `label` show `text`, in lines of at most `columns` letters."""
    families, _ = _fonts(text)
    shown = textwrap.fill(spelled(text), columns) if columns else spelled(text)
    label.set(text=shown, fontfamily=families, parse_math=False, usetex=False)


def spelled(text: str) -> str:
    """`text` with a code for each character that no font has, so that two names stay apart."""
    _, missing = _fonts(text)
    return "".join(ascii(x)[1:-1] if x in missing or not x.isprintable() else x for x in text)


def warnings(texts: Iterable[str]) -> list[str]:
    if not (missing := "".join(sorted(_fonts("".join(texts))[1]))):
        return []
    return [
        f"Matplotlib knows no font with {missing[:8]}, so the figures spell such characters as "
        "codes; install one, such as Noto Sans CJK, and delete Matplotlib's font cache"
    ]


def is_truetype(figure: Figure) -> bool:
    """Whether all the fonts in `figure` are."""
    families = {name for label in figure.findobj(Text) for name in label.get_fontfamily()}
    return all(_file(family).lower().endswith(".ttf") for family in families)


def _fonts(text: str) -> tuple[list[str], set[str]]:
    """The families to draw `text` with, the usual ones first, and the characters that all lack."""
    families, missing = list(FontProperties().get_family()), {x for x in text if x.isprintable()}
    for family in families:
        missing -= _characters(_file(family), missing)
    if missing:
        found = {family: _characters(_file(family), missing) for family in _installed()}
        while best := max(found, key=lambda family: len(found[family] & missing), default=None):
            if not found[best] & missing:
                break
            families.append(best)
            missing -= found[best]
    return families, missing


def _installed() -> list[str]:
    """Those with a regular face. Last Resort has a mere box for every character."""
    fonts = font_manager.fontManager.ttflist
    names = {x.name for x in fonts if x.style == "normal" and x.weight in (400, "normal")}
    return sorted(name for name in names if "lastresort" not in name.lower().replace(" ", ""))


def _file(family: str) -> str:
    return str(font_manager.findfont(FontProperties(family=[family])))


@functools.cache
def _has(file: str, character: str) -> bool:
    return bool(FT2Font(file).get_char_index(ord(character)))


def _characters(file: str, wanted: set[str]) -> set[str]:
    return {character for character in wanted if _has(file, character)}
