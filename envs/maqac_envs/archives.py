"""The container of a dataset: a folder of `<name>.npz` entries, each complete in itself.

An entry holds named arrays and `meta`, a JSON object with the `format_version`. It lives in this
package because the traffic env reads its recordings from entries too.
"""

import contextlib
import dataclasses
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from maqac_envs.files import new_file, user_path

FORMAT_VERSION = 1
SUFFIX = ".npz"

_META = "meta"


class _Arrays(Mapping[str, NDArray[Any]]):
    """Reads an array when it is asked for, and keeps no file open."""

    def __init__(self, path: Path, names: list[str]) -> None:
        self._path, self._names = path, names

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._names:
            raise KeyError(name)
        with _opened(self._path) as archive, archive.open(f"{name}.npy") as file:
            return np.lib.format.read_array(file, allow_pickle=False)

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
        except (TypeError, AttributeError) as error:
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
    with _opened(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
    meta = None
    if _META in names:
        text = str(_Arrays(path, names)[_META])
        with contextlib.suppress(ValueError):
            meta = json.loads(text)
    if not isinstance(meta, dict) or type(version := meta.get("format_version")) is not int:
        raise ValueError(f"{path} is not an entry of a maqac dataset; move it out of the folder")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this maqac reads up to {FORMAT_VERSION}; "
            "upgrade maqac"
        )
    return Archive(path, meta, _Arrays(path, [name for name in names if name != _META]))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror or error}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
        raise ValueError(f"{path} is damaged or not a dataset's entry: {error}") from error
