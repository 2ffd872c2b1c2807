"""Take paths from users, and write files that appear whole or not at all."""

import contextlib
import glob
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

_LONGEST_KEPT = 200  # bytes of a name, which may have 255

_removals: list[Callable[[], None]] = []


def user_path(path: str | os.PathLike[str]) -> Path:
    """`path` with `~` expanded as a shell does it: "~old" is a name if there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises for that)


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
        sync(temporary)
        try:
            os.link(temporary, path)  # unlike a rename, it fails if the name is taken
        except OSError:
            if os.path.lexists(path):
                raise _exists(path) from None
            temporary.rename(path)  # the file system has no hard links


def write_atomically(path: Path, contents: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(contents)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a hidden file to fill. A reader, or a crash, sees the old `path` or all of that."""
    try:
        with _temporary(path) as temporary:
            yield temporary
            sync(temporary)
            temporary.replace(path)
    except OSError as error:  # which names no file, or the temporary one
        raise OSError(error.errno, error.strerror, str(path)) from error


def remove_unfinished(path: Path) -> None:
    """Remove what killed processes were writing to `path`. No other may be writing it now."""
    for temporary in path.parent.glob(f"{glob.escape(_hidden(path))}.*.tmp*"):
        temporary.unlink()


@contextlib.contextmanager
def provisional(remove: Callable[[], None]) -> Iterator[None]:
    """Call `remove` when the block ends, or when the process gives it up with `abandon`."""
    _removals.append(remove)
    try:
        yield
    finally:
        try:
            remove()
        finally:
            _removals.remove(remove)


def abandon() -> None:
    """Remove what this process has not finished, just before it exits from another thread."""
    for remove in _removals[::-1]:
        with contextlib.suppress(OSError):
            remove()


def sync(path: Path) -> None:
    """Wait until a file is on the disk, so that a crash cannot leave its name without it."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _exists(path: Path) -> ValueError:
    return ValueError(f"{path} already exists; remove it or choose another out")


def _hidden(path: Path) -> str:
    name = os.fsencode(path.name)
    return f".{path.name if len(name) <= _LONGEST_KEPT else zlib.crc32(name)}"


@contextlib.contextmanager
def _temporary(path: Path) -> Iterator[Path]:
    """It ends as `path` does, since some writers choose their format by the suffix."""
    temporary = path.with_name(f"{_hidden(path)}.{os.getpid()}.tmp{path.suffix}")
    temporary.touch()
    with provisional(lambda: temporary.unlink(missing_ok=True)):
        yield temporary
