"""How a run ends early: a callback asks for it, or a signal arrives and waits for the save."""

import os
import select
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

# Ctrl-C, a scheduler's request, and the closing of the terminal, which Windows does not signal.
SIGNALS = [x for x in signal.Signals if x.name in ("SIGINT", "SIGTERM", "SIGHUP")]
# What some schedulers send before the time is up. A program may have its own use for these.
_WARNINGS = [x for x in signal.Signals if x.name in ("SIGUSR1", "SIGUSR2", "SIGXCPU")]
_SECONDS_OF_PATIENCE = 5.0  # Docker kills a process 10 seconds after its SIGTERM, and SLURM 30

# For the command line's thread that watches signals.
deferring = threading.Event()  # a run will save before it obeys a signal
saved = threading.Event()  # it has saved, and raised again the signal that it held back
_rescuers: list[Callable[[], bool]] = []


class StopTraining(Exception):
    """Raise this in the `callback` of `maqac.train` to end the run before its limit.

    The run saves a checkpoint, draws its curve and returns its result, and can be resumed.
    A `reason` is printed with the run's last message.
    """

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)


class DeferredSignals:
    """A context manager that holds back a signal, from `defer` until `deliver`.

    A Ctrl-C after it acts at once. Another SIGTERM or SIGHUP does not, since one that goes to a
    process group often comes a second time from a shell or from `timeout`.

    If the signal is still held after a few seconds, `when_overdue` is called every second, as a
    signal handler. It may raise, to get the main thread out of something that hangs. Where
    no handler gets through, `rescue` calls `when_stuck`, which says whether it has saved the run.
    """

    def __init__(self, when_overdue: Callable[[], None], when_stuck: Callable[[], bool]) -> None:
        self.held = 0  # the signal's number
        self._when_overdue, self._when_stuck, self._process = when_overdue, when_stuck, os.getpid()
        self._usual: dict[int, Any] = {}
        self._usual_timer: tuple[float, float] | None = None

    def __enter__(self) -> "DeferredSignals":
        return self

    def __exit__(self, *exception: object) -> None:
        self._restore()

    def defer(self) -> None:
        if self._usual or threading.current_thread() is not threading.main_thread():
            return  # no other thread may set handlers
        for number in [*SIGNALS, *(x for x in _WARNINGS if signal.getsignal(x) is signal.SIG_DFL)]:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._usual[number] = signal.signal(number, self._hold)
        saved.clear()
        _rescuers.append(self._when_stuck)
        deferring.set()

    def deliver(self) -> None:
        """Let the held signal have its usual effect, if there is one."""
        if self.held and self._usual:
            saved.set()
            self._restore()
            signal.raise_signal(self.held)

    def _hold(self, number: int, frame: FrameType | None) -> None:
        if os.getpid() != self._process:  # an env has forked, and its child has nothing to save
            self._restore()
            signal.raise_signal(number)
        elif not self.held:
            self.held = number
            discard_lost_output()
            if signal.SIGINT in self._usual:
                signal.signal(signal.SIGINT, self._usual[signal.SIGINT])
            if hasattr(signal, "setitimer"):
                alarm = signal.signal(signal.SIGALRM, lambda *_: self._when_overdue())
                self._usual[signal.SIGALRM] = alarm or signal.SIG_DFL
                self._usual_timer = signal.setitimer(signal.ITIMER_REAL, _SECONDS_OF_PATIENCE, 1)

    def _restore(self) -> None:
        if self._usual_timer is not None:
            signal.setitimer(signal.ITIMER_REAL, *self._usual_timer)
        for number, handler in self._usual.items():
            signal.signal(number, handler)
        if self._usual:
            _rescuers.clear()
            deferring.clear()
        self._usual, self._usual_timer = {}, None


def rescue() -> bool:
    """For a thread that has heard a deferred signal: whether it had to save the run itself."""
    time.sleep(_SECONDS_OF_PATIENCE)
    while deferring.is_set():
        if any(save() for save in _rescuers):
            return True
        time.sleep(1)
    return False


def discard_lost_output() -> None:
    """If the terminal or the pipe's reader has gone, print to nowhere, so that no print fails."""
    for descriptor in (1, 2) if hasattr(select, "poll") else ():
        (poll := select.poll()).register(descriptor, 0)
        if any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0)):
            os.dup2(nowhere := os.open(os.devnull, os.O_WRONLY), descriptor)
            os.close(nowhere)
