"""Copy a run's metrics to TensorBoard's event files."""

import contextlib
import importlib.util
import numbers
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from maqac.runs.storage.checkpoint_notes import Record

_NOT_CURVES = ("seed", "cell", "step")


def require_tensorboard() -> None:
    if importlib.util.find_spec("tensorboardX") is None:
        raise ValueError('logging to TensorBoard needs an extra: pip install "maqac[tensorboard]"')


@contextlib.contextmanager
def logging_to(run_dir: Path, *, after_step: int) -> Iterator[Callable[[Record], None]]:
    """Yields a listener. On a resume, TensorBoard hides what was logged beyond `after_step`."""
    from tensorboardX import SummaryWriter

    writers: dict[int | None, Any] = {}

    def log(record: Record) -> None:
        if (cell := record.get("cell")) not in writers:
            folder = run_dir.absolute() / "tensorboard"  # it takes "gs:1/" for a bucket
            if cell is not None:
                parts = [f"{name}={value:g}" for name, value in record["sweep"].items()]
                folder /= ",".join([f"cell{cell}", *parts, f"seed={record['seed']}"])
            writers[cell] = SummaryWriter(str(folder), purge_step=after_step + 1)
        for name, value in record.items():
            if name not in _NOT_CURVES and isinstance(value, numbers.Real):
                writers[cell].add_scalar(name, value, record["step"])
        writers[cell].flush()

    try:
        yield log
    finally:
        for writer in writers.values():
            writer.close()
