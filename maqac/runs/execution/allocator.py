"""Tell glibc when to keep freed memory, and when to return it. Elsewhere this does nothing."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # from malloc.h
_HEAP = 2**26  # bytes: no larger block fits in a thread's heap
# Setting any option ends glibc's own tuning, so these are the values that it would reach.
_USUAL = {_TRIM_THRESHOLD: _HEAP, _TOP_PAD: 2**17, _MMAP_THRESHOLD: _HEAP // 2}


def return_freed_memory() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)


@contextlib.contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """XLA allocates its scratch memory for each call. Fresh pages can cost a third of the time."""
    _set({_TOP_PAD: _HEAP, _MMAP_THRESHOLD: _HEAP})
    try:
        yield
    finally:
        _set(_USUAL)


def _set(options: dict[int, int]) -> None:
    if _GLIBC:
        for option, value in options.items():
            _GLIBC.mallopt(option, value)
