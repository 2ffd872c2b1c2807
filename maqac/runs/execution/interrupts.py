"""Let a run finish its chunk and save before it obeys Ctrl-C or a scheduler."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

_deferring, _saved = threading.Event(), threading.Event()


def is_deferring() -> bool:
    """Whether a run will save before it obeys a first signal. Any thread may ask."""
    return _deferring.is_set()


def has_saved() -> bool:
    """Whether the last run has saved, and raised again the signal that it held back."""
    return _saved.is_set()


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Hold back the first SIGINT or SIGTERM until the block ends; a second acts at once.

    Yields a list that the held signal is added to.
    """
    held: list[int] = []
    usual: dict[int, Any] = {}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def hold(number: int, frame: FrameType | None) -> None:
        held.append(number)
        restore()

    is_main = threading.current_thread() is threading.main_thread()  # no other may set handlers
    if is_main:
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                usual[number] = signal.signal(number, hold)
        _saved.clear()
        _deferring.set()
    try:
        yield held
    finally:
        restore()
        if is_main:
            _deferring.clear()
    if held:
        _saved.set()
        signal.raise_signal(held[0])
