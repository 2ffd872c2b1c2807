"""Copy a run's metrics to TensorBoard's event files."""

import contextlib
import importlib.util
import numbers
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from maqac.runs.storage.position import Record

_NOT_CURVES = ("seed", "cell", "step")


def require_tensorboard() -> None:
    if importlib.util.find_spec("tensorboardX") is None:
        raise ValueError('logging to TensorBoard needs an extra: pip install "maqac[tensorboard]"')


@contextlib.contextmanager
def logging_to(run_dir: Path, *, after_step: int) -> Iterator[Callable[[Record], None]]:
    """Yields a listener. On a resume, TensorBoard hides what was logged beyond `after_step`."""
    from tensorboardX import RecordWriter
    from tensorboardX.proto.event_pb2 import Event, SessionLog

    writers: dict[int | None, Any] = {}

    def log(record: Record) -> None:
        """It writes at once, and not from a thread, whose queue a signal would cut short."""
        events: list[dict[str, Any]] = []
        if (cell := record.get("cell")) not in writers:
            folder = run_dir.absolute() / "tensorboard"  # it takes "gs:1/" for a bucket
            if cell is not None:
                parts = [f"{name}={value:g}" for name, value in record["sweep"].items()]
                folder /= ",".join([f"cell{cell}", *parts, f"seed={record['seed']}"])
            writers[cell] = stack.enter_context(contextlib.closing(RecordWriter(_new_file(folder))))
            restart = {"step": after_step + 1, "session_log": {"status": SessionLog.START}}
            events += [{"file_version": "brain.Event:2"}, restart]
        values = [
            {"tag": name, "simple_value": value}
            for name, value in record.items()
            if name not in _NOT_CURVES and isinstance(value, numbers.Real)
        ]
        for event in [*events, {"step": record["step"], "summary": {"value": values}}]:
            writers[cell].write(Event(wall_time=time.time(), **event).SerializeToString())
        writers[cell].flush()

    with contextlib.ExitStack() as stack:
        yield log


def _new_file(folder: Path) -> str:
    """TensorBoard reads files in the order of their names, which hold the second of their start."""
    folder.mkdir(parents=True, exist_ok=True)
    seconds = [path.name.split(".")[3] for path in folder.glob("events.out.tfevents.*")]
    second = max([int(time.time()), *(int(x) + 1 for x in seconds if x.isdecimal())])
    return str(folder / f"events.out.tfevents.{second}.maqac")
