"""Answer Ctrl-C, SIGTERM and SIGHUP at once, and end the process even while XLA compiles.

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

from maqac.runs.execution import stopping

_SECONDS_TO_UNWIND = 0.5
_SHOW_CURSOR = b"\x1b[?25h"  # which the progress bar hides


class Watcher:
    """For the rest of the process's life, so only the real command line has one."""

    def __init__(self) -> None:
        self._ending_by = 0  # a signal's number
        self._has_unwound, self._process = threading.Event(), os.getpid()
        self._thread = threading.Thread(target=self._watch, name="maqac-signals", daemon=True)
        self._reader, self._writer = socket.socketpair()  # on Windows, a pipe will not do
        self._writer.setblocking(False)
        signal.set_wakeup_fd(self._writer.fileno())
        if hasattr(os, "register_at_fork"):  # a child's Ctrl-C would count as a second one
            os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
        for number in stopping.SIGNALS:
            if signal.getsignal(number) is signal.SIG_DFL:  # and not ignored, as under nohup
                signal.signal(number, self._die)
        _hide_swallowed_interrupts()
        self._thread.start()

    def end_if_cause_of(self, error: BaseException) -> None:
        """The command has unwound. An import or a callback may have made `error` of the interrupt.

        After a save nothing is left running, and the usual exit lets other hosts leave in order.
        """
        is_interrupt = isinstance(error, KeyboardInterrupt) and not stopping.saved.is_set()
        if self._ending_by or is_interrupt:
            with contextlib.suppress(OSError):
                sys.stdout.flush()
            self._has_unwound.set()
            self._thread.join(_SECONDS_TO_UNWIND)
            _leave(self._ending_by or signal.SIGINT)

    def _die(self, number: int, frame: object) -> None:
        """As without a handler, but tidily, and also as a container's first process."""
        signal.signal(number, signal.SIG_DFL)
        if os.getpid() == self._process:  # and not a child that an env has forked
            _tidy()
        signal.raise_signal(number)
        os._exit(128 + number)

    def _watch(self) -> None:
        is_saving = has_echoed = False
        while True:
            if (number := self._reader.recv(1)[0]) not in stopping.SIGNALS:
                continue
            if stopping.saved.is_set() and not has_echoed:  # the held signal, raised again
                has_echoed = True
            elif not stopping.deferring.is_set() or (is_saving and number == signal.SIGINT):
                break
            elif not is_saving:
                is_saving = True
                _say("saving before it stops; press Ctrl-C to stop without saving")
                threading.Thread(target=_rescue, args=[number], daemon=True).start()
        self._ending_by = number
        if number == signal.SIGINT:
            _say("interrupted")
        self._has_unwound.wait(_SECONDS_TO_UNWIND)
        _leave(number)


def _rescue(number: int) -> None:
    if stopping.rescue():
        _leave(number)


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


def _tidy() -> None:
    # Importing it could take seconds, and if it has not loaded, nothing was written.
    if abandon := getattr(sys.modules.get("maqac_envs.files"), "abandon", None):
        abandon()
    with contextlib.suppress(OSError):
        if os.isatty(1):
            os.write(1, _SHOW_CURSOR)


def _leave(number: int) -> NoReturn:
    try:
        _tidy()
    finally:
        os._exit(128 + number)
