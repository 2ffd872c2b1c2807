"""The C engine's threads and scratch memory, kept between calls."""

import contextlib
import os
import threading
from collections.abc import Hashable, Iterator, Sequence

import mujoco
from mujoco.batch import Batch

_MOST_IDLE = 4
_NEEDS_OWN_DATA = int(mujoco.mjtEnableBit.mjENBL_SLEEP) | int(mujoco.mjtEnableBit.mjENBL_IPC)


class Workers:
    """Lends out `mujoco.batch.Batch`es.

    Making one costs a millisecond, and one cannot serve two threads, so each call takes one off
    this shelf and puts it back.
    """

    def __init__(self, *, nthread: int | None) -> None:
        self._nthread = nthread
        self._idle: list[tuple[Hashable, Batch]] = []
        self._most_idle = _MOST_IDLE
        self._lock = threading.Lock()

    @property
    def nthread(self) -> int:
        if self._nthread is not None:
            return max(1, int(self._nthread))
        if hasattr(os, "sched_getaffinity"):  # on a cluster, fewer cores than the node has
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1

    @contextlib.contextmanager
    def lend(self, models: Sequence[mujoco.MjModel], nsim: int) -> Iterator[Batch]:
        """A batch of `nsim` simulations that fits `models[0]`."""
        model = models[0]
        persistent = any(m.opt.enableflags & _NEEDS_OWN_DATA for m in models)
        nthread = min(nsim, self.nthread)
        key = (mujoco.mj_sizeModel(model), model.narena, nsim, nthread, persistent)
        batch = self._take(key)
        if batch is None or not _fits(batch, model):
            batch = Batch(model, nsim, nthread, persistent)
        yield batch
        with self._lock:
            self._idle = [(key, batch), *self._idle][: self._most_idle]

    def close(self) -> None:
        """Keep nothing from now on. Code that was compiled earlier still runs."""
        with self._lock:
            self._idle, self._most_idle = [], 0

    def _take(self, key: Hashable) -> Batch | None:
        with self._lock:
            for index, (idle_key, _) in enumerate(self._idle):
                if idle_key == key:
                    return self._idle.pop(index)[1]
        return None


def _fits(batch: Batch, model: mujoco.MjModel) -> bool:
    try:
        batch.set_models(model)
    except mujoco.FatalError:  # another model with the same number of bytes
        return False
    return True
