"""C MuJoCo's simulations and their threads, kept between calls."""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from mujoco.batch import Batch

from maqac_envs.machine import usable_cores


class SimulationPool:
    """Lends out `mujoco.batch.Batch`es.

    Making one costs a millisecond, and one cannot serve two threads, as under `shard_map`. So each
    call takes one from the pool and puts it back. Beyond `most_idle`, the longest unused go.
    """

    def __init__(self, *, nthread: int | None = None, most_idle: int | None = None) -> None:
        self._nthread = nthread
        self._most_idle = most_idle
        self._idle: list[tuple[Hashable, Batch]] = []
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty."""
        return functools.partial(type(self), nthread=self._nthread, most_idle=self._most_idle), ()

    @property
    def nthread(self) -> int:
        return usable_cores() if self._nthread is None else max(1, int(self._nthread))

    @contextlib.contextmanager
    def lend(
        self,
        kind: Hashable,
        make: Callable[[], Batch],
        fits: Callable[[Batch], bool] = lambda batch: True,
    ) -> Iterator[Batch]:
        """An idle batch of this `kind` if it `fits`, or else a new one."""
        batch = self._take(kind)
        if batch is None or not fits(batch):
            batch = make()
        yield batch
        with self._lock:
            self._idle = [(kind, batch), *self._idle][: self._most_idle]

    def close(self) -> None:
        """Keep nothing from now on. Code that was compiled earlier still runs."""
        with self._lock:
            self._idle, self._most_idle = [], 0

    def _take(self, kind: Hashable) -> Batch | None:
        with self._lock:
            for index, (idle_kind, _) in enumerate(self._idle):
                if idle_kind == kind:
                    return self._idle.pop(index)[1]
        return None
