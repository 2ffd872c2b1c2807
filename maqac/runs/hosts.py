"""Several processes in one run. All compute; the first alone writes the folder's own files."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from maqac_envs.validation import require_integer

_MESSAGE_BYTES = 8192
_TRANSPORTS = ("gloo", "nccl")
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Connect to the other processes: those named here, or else SLURM's. Call it before JAX."""
    given = [value is not None for value in (coordinator, processes, process_id)]
    under_slurm = "SLURM_STEP_NODELIST" in os.environ
    if not all(given) and not under_slurm:
        raise ValueError(
            "a distributed run needs --coordinator, --processes and --process-id, or else to be "
            "started by srun"
        )
    host, _, port = (coordinator or "").rpartition(":")
    if coordinator is not None and not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(f"coordinator must be the first process's HOST:PORT, not {coordinator!r}")
    if processes is not None:
        require_integer("processes", processes)
    if process_id is not None:
        require_integer("process_id", process_id, minimum=0)
        if processes is not None and process_id >= processes:
            raise ValueError(f"process_id must be below {processes}, not {process_id}")
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        cluster_detection_method="slurm" if under_slurm else "deactivate",
        # By default it listens on every interface.
        coordinator_bind_address=coordinator if host in _LOOPBACK else None,
    )


@contextlib.contextmanager
def leaving_if_one_is_lost() -> Iterator[None]:
    """End this process at once when a collective fails. An orderly exit would wait for the dead."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if jax.process_count() == 1 or not any(x in str(error).lower() for x in _TRANSPORTS):
            raise
        reason = " ".join(str(error).split())[:160]
        print(f"maqac: error: lost another process ({reason}); resume the run", file=sys.stderr)
        sys.stdout.flush()
        os._exit(1)


def is_first() -> bool:
    return jax.process_index() == 0


def on_first(function: Callable[[], Any]) -> Any:
    """Call `function` on the first process; all get its small JSON result, or its error."""
    if jax.process_count() == 1:
        return function()
    outcome: dict[str, Any] = {}
    if is_first():
        try:
            outcome = {"result": function()}
        except (ValueError, OSError) as error:
            outcome = {"error": str(error)[:1000], "mistake": isinstance(error, ValueError)}
    text = json.dumps(outcome).encode().ljust(_MESSAGE_BYTES)
    message = multihost_utils.broadcast_one_to_all(np.frombuffer(text, np.uint8))
    outcome = json.loads(np.asarray(message, np.uint8).tobytes())
    if "error" in outcome:
        raise (ValueError if outcome["mistake"] else OSError)(outcome["error"])
    return outcome["result"]


def gather(*numbers: int) -> list[list[int]]:
    """For each of `numbers`, every process's value. It returns once all have called it."""
    if jax.process_count() == 1:
        return [[number] for number in numbers]
    own = np.array(numbers, np.int32)
    table: list[list[int]] = multihost_utils.process_allgather(own).T.tolist()
    return table
