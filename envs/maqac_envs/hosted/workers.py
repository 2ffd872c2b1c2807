"""Copies of an outside env, shared among worker processes.

A worker is a new interpreter, because JAX does not survive a fork and `multiprocessing` would run
the user's script again. It ends when its connection closes, so also when its parent is killed.
"""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import cloudpickle
import jax
import numpy as np

from maqac_envs.hosted.errors import HostEnvError, env_failure
from maqac_envs.hosted.lanes import Answer, Blueprint, Lanes, Order

_SECONDS_TO_CLOSE = 3
# The learner needs the accelerator, and each worker has one core.
_VARIABLES = {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class Workers:
    """Like `Lanes`, with a share of the copies in each process."""

    def __init__(self, blueprint: Blueprint, count: int, processes: int) -> None:
        edges = np.linspace(0, count, processes + 1).astype(int).tolist()
        self._shares = [slice(*pair) for pair in itertools.pairwise(edges)]
        self._workers: list[tuple[subprocess.Popen[bytes], Connection[Any, Any]]] = []
        packed = cloudpickle.dumps(blueprint)
        path = os.pathsep.join([*(x or str(Path.cwd()) for x in sys.path), str(Path.cwd())])
        try:
            for _ in self._shares:
                ours, theirs = Pipe()
                with theirs:
                    process = subprocess.Popen(
                        [sys.executable, "-c", _COMMAND, str(theirs.fileno())],
                        pass_fds=[theirs.fileno()],
                        env=os.environ | _VARIABLES | {"PYTHONPATH": path},
                        stdin=subprocess.DEVNULL,
                        process_group=0,  # Ctrl-C is for the parent, which saves first
                    )
                self._workers.append((process, ours))
            self._ask([(packed, share.stop - share.start) for share in self._shares])
        except BaseException:
            self.close()
            raise

    def serve(self, order: Order) -> Answer:
        answers = self._ask([Order(*(x[share] for x in order)) for share in self._shares])
        whole: Answer = jax.tree.map(lambda *parts: np.concatenate(parts), *answers)
        return whole

    def close(self) -> None:
        for _, connection in self._workers:
            connection.close()
        while self._workers:
            process, _ = self._workers.pop()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_CLOSE)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # with any simulator that its envs started
            process.wait()

    def _ask(self, messages: list[Any]) -> list[Any]:
        for (_, connection), message in zip(self._workers, messages, strict=True):
            with contextlib.suppress(ConnectionError):  # the reply will be missed
                connection.send(message)
        return [_reply(*worker) for worker in self._workers]


def _reply(process: "subprocess.Popen[bytes]", connection: "Connection[Any, Any]") -> Any:
    try:
        # A process that the env has forked would keep the connection open.
        while not connection.poll(0.5):
            if process.poll() is not None:
                raise EOFError
        reply = connection.recv()
    except (EOFError, OSError):
        status = process.wait()
        how = f"of {signal.Signals(-status).name}" if status < 0 else f"with exit status {status}"
        raise HostEnvError(f"the env's worker process {process.pid} died {how}") from None
    if isinstance(reply, HostEnvError):
        raise reply
    return reply


def work(descriptor: int) -> None:
    """A worker's whole life."""
    with Connection(descriptor) as connection, contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.suppress(EOFError, ConnectionError))
        lanes = None
        while True:
            message = connection.recv()
            reply: Answer | HostEnvError | None
            try:
                if lanes is None:
                    lanes, reply = Lanes(cloudpickle.loads(message[0]), message[1]), None
                    stack.callback(lanes.close)
                else:
                    reply = lanes.serve(message)
            except Exception as error:
                reply = env_failure(error)
            connection.send(reply)


_COMMAND = (
    f"import faulthandler, sys; from {__name__} import work; faulthandler.enable(); "
    "work(int(sys.argv[1]))"
)
