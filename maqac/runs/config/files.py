"""Read JSON that a person may have edited, and name what is wrong with it."""

import contextlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

Kind = TypeVar("Kind")

ABSENT: Any = object()

_DEEPEST = 50  # lists and objects within one another


def contents(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error


@contextlib.contextmanager
def parsing(path: Path, line: int | None = None) -> Iterator[None]:
    """Report what goes wrong in the block as damage to `path`."""
    try:
        yield
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        if isinstance(error, json.JSONDecodeError):
            line, reason = line or error.lineno, f"it is not JSON ({error.msg})"
        where = f" at line {line}" if line else ""
        raise ValueError(f"{path} is damaged{where}: {reason}") from error


def parse_json(text: str | bytes, *, nan: bool = False) -> Any:
    """ValueError for a repeated key, deep nesting, a number that overflows and, by default, NaN."""
    too_deep = ValueError(f"it has more than {_DEEPEST} lists or objects within one another")
    hooks = {"parse_float": _number, "parse_constant": float if nan else _number}
    try:
        parsed = json.loads(text, object_pairs_hook=_without_repeats, **hooks)  # type: ignore[arg-type]
    except RecursionError:
        raise too_deep from None
    level = [parsed]
    for _ in range(_DEEPEST + 1):
        level = [
            x.values() if isinstance(x, dict) else x for x in level if isinstance(x, dict | list)
        ]
        if not (level := [part for parts in level for part in parts]):
            return parsed
    raise too_deep


def json_object(text: str | bytes, *, nan: bool = True) -> dict[str, Any]:
    if not isinstance(parsed := parse_json(text, nan=nan), dict):
        raise ValueError("it is not a JSON object")
    return parsed


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)) and "Infinity" not in text:
        raise ValueError(f"{text:.30} is not a finite number")
    return number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Python would keep the last, though the one that a person added is often the first."""
    found = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"it has {key!r} twice")
        found[key] = value
    return found


def converted(written: Any, kind: type[Kind]) -> Kind:
    """The dataclass `kind` from JSON. A count may be written as 1e6, and other keys are ignored."""
    try:
        return msgspec.convert(written, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        problem = problem.replace("Object missing required field", "it lacks").replace("`", "'")
        problem = problem[0].lower() + problem[1:]
        raise ValueError(f"{place[:-1]}: {problem}" if place else problem) from None


def field(stored: dict[str, Any], key: str, kind: Any, expected: str) -> Any:
    if isinstance(value := stored[key], bool) or not isinstance(value, kind):
        raise ValueError(f"{key} must be {expected}, not {value!r}")
    return value


def whole(value: Any) -> Any:
    """`value` with an int for each float in it that has no fraction, since JSON has one number."""
    if isinstance(value, dict):
        return {key: whole(part) for key, part in value.items()}
    if isinstance(value, list):
        return [whole(part) for part in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def differences(one: Any, other: Any, name: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The dotted name and both values of each leaf in which two objects differ."""
    if isinstance(one, dict) and isinstance(other, dict):
        for key in one | other:
            inner = f"{name}.{key}" if name else key
            yield from differences(one.get(key, ABSENT), other.get(key, ABSENT), inner)
    elif one != other:
        yield name, one, other


def shown(value: Any) -> str:
    return "null" if value is ABSENT else f"{json.dumps(value):.300}"
