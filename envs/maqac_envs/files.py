"""Write files that appear whole or not at all."""

import contextlib
import glob
import os
from collections.abc import Iterator
from pathlib import Path


def require_new(path: Path) -> None:
    """Refuse now what `new_file` would refuse after the work was done. Makes the folder."""
    if os.path.lexists(path):
        raise _exists(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _temporary(path):
            pass
    except OSError as error:
        reason = f"{path.parent} is a file" if path.parent.is_file() else error.strerror
        raise ValueError(f"cannot write {path}: {reason}; choose another out") from error


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yields a hidden file to fill, which becomes `path` if the block ends well and it is free."""
    require_new(path)
    with _temporary(path) as temporary:
        yield temporary
        _sync(temporary)
        try:
            os.link(temporary, path)  # unlike a rename, it fails if the name is taken
        except OSError:
            if os.path.lexists(path):
                raise _exists(path) from None
            temporary.rename(path)  # the file system has no hard links


def write_atomically(path: Path, contents: bytes) -> None:
    """Replace `path`, so that a reader, or a crash, sees either the old file or the new one."""
    try:
        with _temporary(path) as temporary:
            temporary.write_bytes(contents)
            _sync(temporary)
            temporary.replace(path)
    except OSError as error:  # which names no file, or the temporary one
        raise OSError(error.errno, error.strerror, str(path)) from error


def remove_unfinished(path: Path) -> None:
    """Remove what killed processes were writing to `path`. No other may be writing it now."""
    for temporary in path.parent.glob(f".{glob.escape(path.name)}.*.tmp*"):
        temporary.unlink()


def _sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _exists(path: Path) -> ValueError:
    return ValueError(f"{path} already exists; remove it or choose another out")


@contextlib.contextmanager
def _temporary(path: Path) -> Iterator[Path]:
    """It ends as `path` does, since some writers choose their format by the suffix."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp{path.suffix}")
    temporary.touch()
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)
