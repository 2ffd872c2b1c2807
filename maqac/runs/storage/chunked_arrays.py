"""Move a checkpoint's arrays a part at a time, since Orbax would hold a replay three times."""

import asyncio
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
import tensorstore as ts

PIECE_BYTES = 2**21
_LARGE_BYTES = 2**24  # a read of its own costs about as long as this much data


def writer() -> Any:
    """An Orbax checkpointer. The arrays must not change while its `save` runs."""
    handlers = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, _InPieces()),
        (jax.Array, ocp.type_handlers.get_type_handler(jax.Array)),
    )
    handler = ocp.PyTreeCheckpointHandler(type_handler_registry=handlers, use_zarr3=False)
    return ocp.Checkpointer(handler)


def reading_order(arrays: dict[str, jax.ShapeDtypeStruct]) -> list[list[str]]:
    """Groups of names. A group is held twice for a moment, so the largest arrays go first."""
    sizes = {name: x.size * x.dtype.itemsize for name, x in arrays.items()}
    large = sorted((name for name in sizes if sizes[name] > _LARGE_BYTES), key=lambda x: -sizes[x])
    small = [name for name in sizes if name not in large]
    return [[name] for name in large] + ([small] if small else [])


class _InPieces(ocp.type_handlers.NumpyHandler):  # type: ignore[misc]
    """Stores a large array as many Zarr chunks, and compresses two of those at a time."""

    def __init__(self) -> None:
        super().__init__(deepcopy_host_arrays=False)
        self._turn = asyncio.Semaphore(2)
        self._unfinished = 0
        self._errors: list[Exception] = []

    async def _open_and_write(self, value: Any, tspec: dict[str, Any], ts_context: Any) -> None:
        """The last array to finish raises, since Orbax abandons the others at the first error."""
        self._unfinished += 1
        try:
            await self._write(value, tspec, ts_context)
        except Exception as error:
            self._errors.append(error)
        self._unfinished -= 1
        if self._errors and not self._unfinished:
            raise self._errors[0]

    async def _write(self, value: Any, tspec: dict[str, Any], ts_context: Any) -> None:
        if value.nbytes <= PIECE_BYTES:
            await super()._open_and_write(value, tspec, ts_context)
            return
        # Orbax's own chunks divide the shape, so a prime length would give thousands.
        shape = tspec["metadata"]["chunks"] = _piece_shape(value.shape, value.itemsize)
        store = await ts.open(ts.Spec(tspec), create=True, open=True, context=ts_context)
        cuts = [
            [slice(start, min(start + step, length)) for start in range(0, length, step)]
            for length, step in zip(value.shape, shape, strict=True)
        ]
        for where in itertools.product(*cuts):
            async with self._turn:
                await store[where].write(value[where], can_reference_source_data_indefinitely=True)


def _piece_shape(shape: Sequence[int], itemsize: int) -> list[int]:
    """The last axes stay whole as far as they fit, so that a piece is contiguous."""
    piece, room = [], PIECE_BYTES // itemsize
    for length in reversed(shape):
        piece.append(max(min(length, room), 1))
        room //= length
    return piece[::-1]
