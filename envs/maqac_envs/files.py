"""Make a file that appears whole or not at all, and never over an existing one."""

import contextlib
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
    """Yields a hidden file to fill, which becomes `path` if the block ends well."""
    require_new(path)
    with _temporary(path) as temporary:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        try:
            os.link(temporary, path)  # unlike a rename, it fails if the name is taken
        except OSError:
            if os.path.lexists(path):
                raise _exists(path) from None
            temporary.rename(path)  # the file system has no hard links


def _exists(path: Path) -> ValueError:
    return ValueError(f"{path} already exists; remove it or choose another out")


@contextlib.contextmanager
def _temporary(path: Path) -> Iterator[Path]:
    temporary = path.with_name(f".{path.stem}.{os.getpid()}.tmp{path.suffix}")
    temporary.touch()
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)
