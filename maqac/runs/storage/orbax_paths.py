"""Show Orbax a checkpoint under a name that it takes literally: a link, if need be."""

import asyncio
import contextlib
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import orbax.checkpoint as ocp
import tensorstore as ts

from maqac_envs.files import provisional

_MISREAD = re.compile(
    r"[\[*?]"  # Orbax globs
    r"|^/(gs|s3|az|hf)/|gs:/"  # and takes these for a cloud's bucket
    r"|\\|\.__lock"  # TensorStore splits at a backslash, and keeps the suffix for itself
    r"|[\ud800-\udfff]"  # bytes that are not UTF-8
)
_INDEX = "manifest.ocdbt"
_PARTS = "ocdbt.process_*"  # each writer's arrays, which the index joins


@contextlib.contextmanager
def for_writing(checkpoint: Path) -> Iterator[Path]:
    checkpoint = checkpoint.resolve()
    if _is_literal(checkpoint):
        yield checkpoint
        return
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    with _scratch() as scratch:
        (link := scratch / "checkpoints").symlink_to(checkpoint.parent, target_is_directory=True)
        yield link / checkpoint.name


@contextlib.contextmanager
def for_reading(checkpoint: Path) -> Iterator[Path]:
    """The stored files stay as they are, even if they lack their index."""
    checkpoint = checkpoint.resolve()
    has_index = (checkpoint / _INDEX).exists()
    if has_index and _is_literal(checkpoint):
        yield checkpoint
        return
    entries = list(checkpoint.iterdir())
    if not has_index:
        entries = [entry for entry in entries if entry.name != "d"]  # the index's own files
        if not any(checkpoint.glob(_PARTS)):
            entries += _strayed(checkpoint).glob(_PARTS)
    with _scratch() as view:
        for entry in entries:
            (view / entry.name).symlink_to(entry, target_is_directory=entry.is_dir())
        if not has_index:
            _make_index(view)
        yield view


def _strayed(checkpoint: Path) -> Path:
    """Where the arrays went when a path with a backslash was given to TensorStore as it is."""
    return Path(checkpoint.as_posix().replace("\\", "/") + ".orbax-checkpoint-tmp")


def _make_index(view: Path) -> None:
    """The step that Orbax skips without a word when its glob misses the parts."""
    context = ts.Context({"cache_pool#ocdbt": {}})
    merging = ocp.type_handlers.merge_ocdbt_per_process_files(view, context, use_zarr3=False)
    with ThreadPoolExecutor(1) as pool:  # a notebook's thread has an event loop already
        pool.submit(asyncio.run, merging).result()


def _is_literal(path: Path) -> bool:
    return not _MISREAD.search(f"{path.as_posix()}/")


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    usual = Path(tempfile.gettempdir())
    parent = usual if _is_literal(usual) else "/tmp"
    folder = tempfile.TemporaryDirectory(prefix="maqac-", dir=parent)
    with provisional(folder.cleanup):
        yield Path(folder.name)
