"""Checksums of the fields of `config.json` that only record what followed from the others.

They tell an edit to such a field from a value that an edit elsewhere has merely outdated.
"""

import json
import zlib
from pathlib import Path
from typing import Any

from maqac.runs.config import numbers
from maqac.runs.config.reading import contents, json_object, parsing

ENV = ("env.spec", "env.layout", "env.agent_state", "env.global_state", "env.interface")
MACHINE = ("device", "versions")
SETTING = "algorithm.settings."
ABSENT: Any = object()


def of(config: dict[str, Any]) -> dict[str, str]:
    """Of the fields that a new run would not read, by their dotted names."""
    names = [*ENV, "devices", *MACHINE]
    names += [SETTING + name for name in config["sweep"]]
    names += ["views"] if config["trainer"]["history"] != 1 else []
    return {name: _checksum(at(config, name)) for name in names if at(config, name) is not ABSENT}


def is_edited(path: Path) -> dict[str, bool]:
    """For each field with a checksum, whether it was edited. Before format 5, none had one."""
    with parsing(path):
        written = json_object(contents(path))  # as it was before any migration
        found = {name: at(written, name) for name in written.get("checksums", {})}
        return {
            name: _checksum(value) != written["checksums"][name]
            for name, value in found.items()
            if value is not ABSENT
        }


def at(config: Any, name: str) -> Any:
    """The field with a dotted `name`, or `ABSENT`."""
    for key in name.split("."):
        config = config.get(key, ABSENT) if isinstance(config, dict) else ABSENT
    return config


def _checksum(value: Any) -> str:
    """The same however an editor orders keys and spells numbers."""
    return f"{zlib.crc32(json.dumps(numbers.whole(value), sort_keys=True).encode()):08x}"
