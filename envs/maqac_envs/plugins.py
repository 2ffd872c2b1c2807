"""Import a user's code: by the `module:attr` that they type, or from an installed package."""

import importlib
import importlib.metadata
import pkgutil
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from maqac_envs.records import source_of
from maqac_envs.validation import require_known

GROUP = "maqac"


class Installed(NamedTuple):
    """What the entry points of the group offer."""

    named: dict[str, Any]  # classes and factories, by the entry point's name
    failures: list[str]

    def require_known(self, kind: str, name: object, known: Collection[str]) -> None:
        """Refuse a name that is not `known`, which a package that failed to load may explain."""
        try:
            require_known(kind, name, known)
        except ValueError as error:
            raise ValueError("; ".join([str(error), *self.failures])) from None


def is_import_path(name: object) -> bool:
    return isinstance(name, str) and ":" in name


def imported(path: str) -> Any:
    """The object at `module:attr`, looked for in the current folder first.

    This runs code, so `path` must come from the user and never from a file.
    """
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        is_file = "/" in path or ".py:" in path
        hint = "; name the module as an import does, like mine:Mine" if is_file else ""
        raise ValueError(f"cannot import {path}: {error}{hint}") from error
    finally:
        sys.path.remove(folder)


def installed() -> Installed:
    """Load every entry point. One that is a module, or a function `register`, registers for itself.

    A broken package must not keep the others from working.
    """
    found = Installed({}, [])
    for point in importlib.metadata.entry_points(group=GROUP):
        try:
            loaded = point.load()
            if point.attr == "register":
                loaded()
            elif point.attr:
                found.named[point.name] = loaded
        except Exception as error:
            found.failures.append(f"the entry point {point.name} = {point.value} failed: {error!r}")
    return found


def add(table: dict[str, Any], name: object, code: Any, *, built_in: Collection[str]) -> None:
    """Enter `code` under `name`, which only the same code may take again, as in a notebook."""
    if not isinstance(name, str) or not name or any(c.isspace() or c in ":/\\" for c in name):
        raise ValueError(f"a name must be text without spaces, colons or slashes, not {name!r}")
    if name in built_in:
        raise ValueError(f"{name} is one of maqac's own names; choose another")
    if name in table and source_of(table[name]) != source_of(code):
        raise ValueError(f"{name} is already registered, for {source_of(table[name])}")
    table[name] = code
