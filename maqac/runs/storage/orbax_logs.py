"""Keep Orbax from burying a one-line error under hundreds of tracebacks of the same cause."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def orbax_logs() -> Iterator[None]:
    """Drop what Orbax logs in the block, since it raises whatever matters."""

    def drop(record: logging.LogRecord) -> bool:
        return "orbax" not in record.pathname

    logger, hook = logging.getLogger("absl"), sys.unraisablehook

    def skip_orphans(unraisable: Any) -> None:
        """After a sharded array fails, the others report to an event loop that has gone."""
        if unraisable.object is not None or str(unraisable.exc_value) != "Event loop is closed":
            hook(unraisable)

    logger.addFilter(drop)
    sys.unraisablehook = skip_orphans
    try:
        yield
    finally:
        sys.unraisablehook = hook
        logger.removeFilter(drop)
