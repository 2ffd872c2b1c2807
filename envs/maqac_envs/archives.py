"""The container of a dataset: a folder of `<name>.npz` entries, each complete in itself.

An entry holds named arrays and `meta`, a JSON object with the `format_version`. It lives in this
package because the traffic env reads its recordings from entries too.
"""

import contextlib
import dataclasses
import io
import json
import math
import os
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from maqac_envs.files import new_file, user_path
from maqac_envs.machine import free_memory

FORMAT_VERSION = 1
SUFFIX = ".npz"

MAX_ARRAYS = 10_000
MAX_JSON_BYTES = 100_000_000
MAX_JSON_DEPTH = 100

_META = "meta"
_COPIES = 2  # of data that are held at once, at the least, while it is made into rows


class Arrays(Mapping[str, NDArray[Any]]):
    """Those of an `.npz` file. Reads one when it is asked for, and keeps no file open."""

    def __init__(self, path: Path) -> None:
        with _opened(path) as archive:
            members = archive.infolist()
        if len(members) > MAX_ARRAYS:
            raise ValueError(f"{path} has {len(members):,} arrays, and the limit is {MAX_ARRAYS:,}")
        self.size = sum(member.file_size for member in members)  # bytes, unpacked
        require_memory(str(path), self.size)
        self._path, self._names = path, {x.filename.removesuffix(".npy"): x for x in members}

    def __getitem__(self, name: str) -> NDArray[Any]:
        member, npy = self._names[name], np.lib.format
        with _opened(self._path) as archive, archive.open(member) as file:
            is_first = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, _, dtype = read_header(file)
            # NumPy allocates whatever the header says, before it reads a byte.
            is_true = math.prod(shape) * max(dtype.itemsize, 1) <= member.file_size
            if is_true and not dtype.hasobject:
                file.seek(0)
                return npy.read_array(file, allow_pickle=False)
        if dtype.hasobject:
            raise ValueError(
                f"in {self._path}, {name} is not a plain array of numbers; save each array of a "
                f'dict under a name of its own, such as "{name}/goal"'
            )
        raise ValueError(f"{self._path} is damaged: {name} is too short for its shape {shape}")

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@dataclasses.dataclass(frozen=True)
class Archive:
    """One entry."""

    path: Path
    meta: dict[str, Any]
    arrays: Mapping[str, NDArray[Any]]

    @contextlib.contextmanager
    def parsing(self) -> Iterator[None]:
        """Report a key that the block misses as damage to this entry."""
        try:
            yield
        except KeyError as error:
            raise ValueError(f"{self.path} is damaged: it lacks {error}") from error
        except (TypeError, AttributeError, IndexError) as error:
            raise ValueError(f"{self.path} is damaged: {error}") from error


def entry_paths(dataset: str | os.PathLike[str]) -> list[Path]:
    """The entries of a dataset's folder, by name. One entry's own path stands for itself."""
    path = user_path(dataset)
    if path.is_file():
        if path.suffix.lower() == ".csv":
            raise ValueError(f"{path} is not a dataset; make one from it with `maqac expert`")
        return [path]
    if not path.is_dir():
        raise ValueError(f"{path} does not exist; give the folder that holds a dataset")
    paths = [p for p in path.glob(f"*{SUFFIX}") if not p.name.startswith(".")]
    if not paths:
        raise ValueError(
            f"{path} is not a dataset: it has no {SUFFIX} entries; make one with `maqac expert` "
            "or rollout.save_dataset"
        )
    return sorted(paths, key=_by_name)


def _by_name(path: Path) -> tuple[str, str]:
    """Numbers count by their value, so that case 2 comes before case 10."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), path.name), path.name


def write_archive(path: Path, meta: Mapping[str, Any], arrays: Mapping[str, ArrayLike]) -> None:
    """Write a new entry, which `numpy.load` reads too."""
    text = json.dumps({"format_version": FORMAT_VERSION, **meta})
    with (
        new_file(path) as temporary,
        # Padding is most of what shrinks, and the fastest level removes that as well as any.
        zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in {_META: text, **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asarray(array), allow_pickle=False)


def read_archive(path: Path) -> Archive:
    """Open an entry; ValueError if it is damaged, foreign or from a newer maqac."""
    arrays, meta = Arrays(path), None
    if _META in arrays:
        text = str(arrays[_META]).encode(errors="replace")
        try:
            meta = read_json(io.BytesIO(text))
        except ValueError as error:
            raise ValueError(
                f"{path} is not an entry of a maqac dataset ({error}); move it out of the folder"
            ) from error
    if not isinstance(meta, dict) or type(version := meta.get("format_version")) is not int:
        raise ValueError(f"{path} is not an entry of a maqac dataset; move it out of the folder")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this maqac reads up to {FORMAT_VERSION}; "
            "upgrade maqac"
        )
    return Archive(path, meta, arrays)


def read_json(file: IO[bytes]) -> Any:
    """A dataset's notes, within the limits on their size and their depth."""
    if len(text := file.read(MAX_JSON_BYTES + 1)) > MAX_JSON_BYTES:
        raise ValueError(f"its JSON is over the limit of {MAX_JSON_BYTES // 10**6} MB")
    with contextlib.suppress(RecursionError):
        level = [value := json.loads(text)]
        for _ in range(MAX_JSON_DEPTH + 1):
            lists = (
                x.values() if isinstance(x, dict) else x for x in level if type(x) in (dict, list)
            )
            if not (level := [x for inner in lists for x in inner]):
                return value
    raise ValueError(f"its JSON is nested deeper than the limit of {MAX_JSON_DEPTH}")


def require_memory(source: str, size: int, advice: str = "use a part of it") -> None:
    """Refuse data of `size` bytes, unpacked, that could not be read."""
    if _COPIES * size > (free := free_memory()):
        raise ValueError(
            f"{source} has {size / 1e9:,.1f} GB unpacked, which needs {_COPIES} times as much "
            f"memory, and {free / 1e9:,.1f} GB is free; {advice}"
        )


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror or error}") from error
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, ValueError, tokenize.TokenError),
        *(RuntimeError, OverflowError),  # for a password, an unknown compression or a wild shape
    ) as error:
        raise ValueError(f"{path} is damaged or not a dataset's entry: {error}") from error
