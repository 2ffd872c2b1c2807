"""Call an outside env so that, however it fails, the caller gets one error and can still save."""

import contextlib
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Result = TypeVar("Result")


class HostEnvError(RuntimeError):
    """An env on the host has raised, exited, hung or died. A note holds its traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(message)


class NoAnswerError(HostEnvError):
    """`abandon_call` has ended the wait for an env."""


class _Abandoned(BaseException):
    """Not an Exception, which an env that retries would swallow."""


def call_env(function: Callable[..., Result], *arguments: Any) -> Result:
    """`function(*arguments)`, which runs or waits for an outside env; HostEnvError if it fails."""
    try:
        return _inside(function, arguments)
    except (HostEnvError, KeyboardInterrupt):
        raise
    except BaseException as error:  # SystemExit too, which would end a run as if it had succeeded
        if isinstance(error, _Abandoned):
            failure: HostEnvError = NoAnswerError("the env did not answer")
        elif isinstance(error, SystemExit):
            failure = HostEnvError(f"the env called sys.exit({error.code!r})")
        else:
            failure = HostEnvError(f"the env raised {type(error).__name__}: {error}")
        failure.add_note("".join(traceback.format_exception(error)).rstrip())
        raise failure from None


def _inside(function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    """This frame marks a call on its thread's stack, exactly while `call_env` can catch."""
    return function(*arguments)


def is_in_env(thread: threading.Thread) -> bool:
    """Whether `thread` is in the middle of a `call_env`. Any thread may ask."""
    newest = sys._current_frames().get(thread.ident or 0)
    stack = traceback.walk_stack(newest) if newest else ()
    return any(frame.f_code is _inside.__code__ for frame, _ in stack)


def abandon_call() -> None:
    """For a signal handler: make the `call_env` that it has interrupted fail, if there is one."""
    if is_in_env(threading.current_thread()):
        raise _Abandoned


@contextlib.contextmanager
def abandoning_after(seconds: float) -> Iterator[None]:
    """Limit the time of a `call_env` in the block, where a signal can interrupt it."""
    if threading.current_thread() is not threading.main_thread() or sys.platform == "win32":
        yield
        return
    handler = signal.signal(signal.SIGALRM, lambda *_: abandon_call())
    timer = signal.setitimer(signal.ITIMER_REAL, seconds, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
