"""Several processes in one run. All compute; the first alone writes the folder's own files."""

import contextlib
import importlib.util
import json
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from maqac_envs.validation import require_integer

_MESSAGE_BYTES = 8192
# Some of XLA's failures arrive as a ValueError, which then starts with a status such as UNKNOWN.
_STATUS = re.compile(r"[A-Z_]{7,}: ")
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


def is_expected() -> bool:
    """Whether this may be one host of a larger TPU slice, which cannot run alone."""
    get = os.environ.get
    has_runtime = get("TPU_LIBRARY_PATH") or importlib.util.find_spec("libtpu")
    uses_tpu = "tpu" in (get("JAX_PLATFORMS") or "tpu").split(",")
    if jax.distributed.is_initialized() or not (has_runtime and uses_tpu):
        return False
    is_apart = get("TPU_PROCESS_BOUNDS") == "1,1,1"  # the way to run on one host's chips alone
    if not get("TPU_WORKER_ID"):  # which Kubernetes sets
        # On a plain TPU VM, JAX sets the first variable and can ask the cloud for the other hosts.
        # It joins a slice of one host just as well.
        return bool(get("TPU_ML_PLATFORM")) and get("TPU_SKIP_MDS_QUERY") is None and not is_apart
    workers = _count(get("TPU_PROCESS_ADDRESSES", get("TPU_WORKER_HOSTNAMES", "")))
    if is_apart:
        workers = min(workers, 1)
    return workers * int(get("MEGASCALE_NUM_SLICES") or 1) > 1


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Connect to the other processes, before any other use of JAX. JAX detects what is None."""
    host, _, port = (coordinator or "").rpartition(":")
    if coordinator is not None and not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(f"coordinator must be the first process's HOST:PORT, not {coordinator!r}")
    if processes is not None:
        require_integer("processes", processes)
    if process_id is not None:
        require_integer("process_id", process_id, minimum=0)
        if processes is not None and process_id >= processes:
            raise ValueError(f"process_id must be below {processes}, not {process_id}")
    detects = None in (coordinator, processes, process_id)
    is_task = _is_slurm_task(processes, process_id) and "JAX_LOCAL_DEVICE_IDS" not in os.environ
    jax.config.update("jax_enable_preemption_service", False)  # which would swallow SIGTERM
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            local_device_ids=_gpus_of_task() if is_task else None,
            # Given all three, JAX would still look for a cluster, to choose a GPU by.
            cluster_detection_method=None if detects else "deactivate",
            # By default it listens on every interface.
            coordinator_bind_address=coordinator if host in _LOOPBACK else None,
        )
    except (ValueError, RuntimeError) as error:
        if not detects or isinstance(error, jax.errors.JaxRuntimeError):
            raise
        raise ValueError(
            "a distributed run needs --coordinator, --processes and --process-id, or else to be "
            f"started by srun or on another cluster that JAX detects (JAX says: {error})"
        ) from None


def obey_sigterm() -> None:
    """Take SIGTERM back from JAX, which merely notes it once a script has joined the others."""
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and jax.process_count() > 1 and signal.getsignal(signal.SIGTERM) is not None:
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))


def _is_slurm_task(processes: int | None, process_id: int | None) -> bool:
    """Processes that one task starts inherit its variables, which do not describe them."""
    get = os.environ.get
    if not (get("SLURM_STEP_NODELIST") and get("SLURM_LOCALID")) or get("OMPI_MCA_orte_hnp_uri"):
        return False
    given = {"SLURM_NTASKS": processes, "SLURM_PROCID": process_id}
    return all(value is None or str(value) == get(name) for name, value in given.items())


def _gpus_of_task() -> list[int]:
    """This task's GPUs, by their places among those that it sees. Empty leaves it all of them.

    JAX would take the one at SLURM_LOCALID, which with `--gpus-per-task` does not exist, and which
    for a node's only task leaves the others idle.
    """
    get = os.environ.get
    seen = _count(get("CUDA_VISIBLE_DEVICES", get("ROCR_VISIBLE_DEVICES", "")))
    place, tasks = int(os.environ["SLURM_LOCALID"]), _tasks_on_node()
    if tasks == 1:
        return list(range(seen))
    if not seen:
        return [place]
    asked = int(get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2] or 0)  # [type:]count
    on_node = int(get("SLURM_GPUS_ON_NODE") or 0)
    if seen <= asked or seen < on_node or seen < (tasks or 2):  # SLURM has shared them out
        return list(range(seen))
    share = seen // tasks if tasks else 1
    return list(range(place * share, (place + 1) * share))


def _tasks_on_node() -> int | None:
    """From a list such as 4(x2),3: four tasks on each of two nodes, and three on the next."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    node = int(os.environ.get("SLURM_NODEID") or 0)
    return counts[node] if node < len(counts) else None


def _count(names: str) -> int:
    return len([name for name in names.split(",") if name])


@contextlib.contextmanager
def leaving_if_one_is_lost() -> Iterator[None]:
    """End this process at once when XLA fails in a run of several.

    An orderly exit would wait for the others, which may be dead or waiting in a collective.
    """
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        from_xla = isinstance(error, jax.errors.JaxRuntimeError) or _STATUS.match(str(error))
        if not (from_xla and jax.distributed.is_initialized() and jax.process_count() > 1):
            raise
        print(
            f"maqac: error: process {jax.process_index()} failed: {error}\n"
            "The cause may be in another process's output. Once it is mended, resume the run.",
            file=sys.stderr,
        )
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
