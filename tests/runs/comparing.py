"""Read run folders without maqac, to compare them."""

import io
import json
import sys
import zipfile
from pathlib import Path

import numpy as np

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def lines(folder):
    """`metrics.jsonl` without the clock."""
    records = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return [{k: v for k, v in record.items() if k != "wall_time"} for record in records]


def arrays(folder):
    """The only checkpoint, without the position, which holds the clock."""
    (path,) = Path(folder, "checkpoints").iterdir()
    shards = {}
    for file in sorted(path.iterdir()):
        with zipfile.ZipFile(file) as archive:
            for member in archive.namelist():
                start, _, name = member.removesuffix(".npy.zst").rpartition("/")
                array = np.load(io.BytesIO(zstd.decompress(archive.read(member))))
                shards.setdefault(name, {})[int(start.split(",")[0] or 0)] = array
    del shards["position"]
    return {
        name: np.concatenate([parts[x] for x in sorted(parts)]) if len(parts) > 1 else parts[0]
        for name, parts in sorted(shards.items())
    }


def assert_same_bits(first, second):
    ours, theirs = arrays(first), arrays(second)
    parts = {name.split(".")[0] for name in ours}
    assert parts == {"key", "collector", "replay", "normalizer", "learner", "ended"}
    assert list(ours) == list(theirs)
    assert [name for name in ours if ours[name].tobytes() != theirs[name].tobytes()] == []


def files(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("[!.]*")}
