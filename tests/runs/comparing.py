"""Read run folders without maqac, to compare them."""

import json
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp


def lines(folder):
    """`metrics.jsonl` without the clock."""
    records = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return [{k: v for k, v in record.items() if k != "wall_time"} for record in records]


def arrays(folder):
    """The only checkpoint, without the position, which holds the clock, and its checksum."""
    (path,) = Path(folder, "checkpoints").resolve().iterdir()
    with ocp.PyTreeCheckpointer() as checkpointer:
        names = checkpointer.metadata(path).item_metadata.tree
        how = dict.fromkeys(names, ocp.RestoreArgs(np.ndarray))
        stored = checkpointer.restore(path, restore_args=how)
    return {name: x for name, x in stored.items() if name not in ("position", "checksums")}


def assert_same_bits(first, second):
    ours, theirs = arrays(first), arrays(second)
    parts = {name.split(".")[0] for name in ours}
    assert parts == {"key", "collector", "replay", "normalizer", "learner", "ended"}
    assert list(ours) == list(theirs)
    assert [name for name in ours if ours[name].tobytes() != theirs[name].tobytes()] == []


def files(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("[!.]*")}
