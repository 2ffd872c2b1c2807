"""Import a dependency that prints while it loads."""

import contextlib
import io
import sys
from collections.abc import Iterator

_STREAMS = ("stdout", "stderr", "__stdout__", "__stderr__")


@contextlib.contextmanager
def quiet_import(module: str) -> Iterator[None]:
    """Drop what the block prints if it is the first to import `module`, and restore the streams.

    JaxMARL points `sys.stdout` and `sys.stderr` at the interpreter's own and then prints, which
    would escape `redirect_stdout` and disconnect a notebook's output.
    """
    if module in sys.modules:
        yield
        return
    streams = {name: getattr(sys, name) for name in _STREAMS}
    try:
        for name in _STREAMS:
            # Errors stay visible, and a logger that is made meanwhile keeps a live stream.
            setattr(sys, name, io.StringIO() if "stdout" in name else streams["stderr"])
        yield
    finally:
        for name, stream in streams.items():
            setattr(sys, name, stream)
