"""Answer Ctrl-C at once, and end the process even while XLA compiles.

Python handles a signal only when its main thread comes back from native code, and at exit it waits
for the threads that compile. A thread of our own hears of the signal regardless.
"""

import contextlib
import os
import signal
import socket
import sys
import threading
from typing import NoReturn

from maqac.runs.execution import interrupts

STATUS = 130
_STOPS = (signal.SIGINT, signal.SIGTERM)
_SECONDS_TO_UNWIND = 0.5
_SHOW_CURSOR = b"\x1b[?25h"  # which the progress bar hides


class Watcher:
    """For the rest of the process's life, so only the real command line has one."""

    def __init__(self) -> None:
        self._is_ending = False
        self._has_unwound = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="maqac-ctrl-c", daemon=True)
        self._reader, self._writer = socket.socketpair()  # on Windows, a pipe will not do
        self._writer.setblocking(False)
        signal.set_wakeup_fd(self._writer.fileno())
        if hasattr(os, "register_at_fork"):  # a child's Ctrl-C would count as a second one
            os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
        _hide_swallowed_interrupts()
        self._thread.start()

    @staticmethod
    def is_possible() -> bool:
        """A shell's background job ignores Ctrl-C, and only the main thread gets signals."""
        is_main = threading.current_thread() is threading.main_thread()
        return is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler

    def end_if_cause_of(self, error: BaseException) -> None:
        """The command has unwound. An import or a callback may have made `error` of the interrupt.

        After a save nothing is left running, and the usual exit lets other hosts leave in order.
        """
        if self._is_ending or (isinstance(error, KeyboardInterrupt) and not interrupts.has_saved()):
            with contextlib.suppress(OSError):
                sys.stdout.flush()
            self._has_unwound.set()
            self._thread.join(_SECONDS_TO_UNWIND)
            _leave()

    def _watch(self) -> None:
        is_saving = False
        while True:
            number = self._reader.recv(1)[0]
            if is_saving and interrupts.has_saved():  # the first signal, raised again
                is_saving = False
            elif not is_saving and interrupts.is_deferring() and number in _STOPS:
                is_saving = True
                _say("saving before it stops; press Ctrl-C to stop without saving")
            elif number == signal.SIGINT:
                break
        self._is_ending = True
        _say("interrupted")
        self._has_unwound.wait(_SECONDS_TO_UNWIND)
        _leave()


def _hide_swallowed_interrupts() -> None:
    """Python prints a traceback and goes on if Ctrl-C lands in a finalizer, or in JAX's callback
    of the garbage collector. The watcher has heard the signal too, and ends the process.
    """
    usual = sys.unraisablehook

    def show(unraisable: "sys.UnraisableHookArgs") -> None:
        if not issubclass(unraisable.exc_type, KeyboardInterrupt):
            usual(unraisable)

    sys.unraisablehook = show


def _say(message: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # Ctrl-C ends the `tee` that reads this, too
        print(f"maqac: {message}", file=sys.stderr, flush=True)


def _leave() -> NoReturn:
    try:
        # Importing it could take seconds, and if it has not loaded, nothing was written.
        if files := sys.modules.get("maqac_envs.files"):
            files.abandon()
        if os.isatty(1):
            os.write(1, _SHOW_CURSOR)
    finally:
        os._exit(STATUS)
