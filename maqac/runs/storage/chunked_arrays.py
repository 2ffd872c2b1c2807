"""Move a checkpoint's arrays a part at a time, since Orbax would hold a replay three times."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
import tensorstore as ts

PIECE_BYTES = 2**21
_LARGE_BYTES = 2**24  # a read of its own costs about as long as this much data

# Orbax merges every `ocdbt.process_*` database into the checkpoint's index. This one is apart from
# those that Orbax writes meanwhile, since a database takes one writer.
_FOLDER = "ocdbt.process_host"
_DATABASE = {
    "driver": "ocdbt",
    "config": {"max_inline_value_bytes": 1024, "max_decoded_node_bytes": 10**8},
    "assume_config": True,
    "cache_pool": "cache_pool#ocdbt",
}
_COMPRESSOR = {"id": "zstd", "level": 1}


def checkpointer() -> Any:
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
    """Stores a large array as many Zarr chunks, and compresses two of those at a time.

    Orbax gives up at the first array that fails, and each of the others then prints a traceback
    because its event loop has gone. Here the error is raised once all of them have ended.
    """

    async def serialize(
        self, values: Sequence[Any], infos: Sequence[Any], args: Any = None
    ) -> list[Any]:
        async def write_all() -> None:
            turn = asyncio.Semaphore(2)
            await _all_of(_write(x, info, turn) for x, info in zip(values, infos, strict=True))

        if jax.process_index() > 0:  # every process holds the same arrays
            return []
        return [ocp.future.CommitFutureAwaitingContractedSignals(write_all())]

    async def deserialize(self, infos: Sequence[Any], args: Any = None) -> list[Any]:
        read, args = super().deserialize, args or [ocp.RestoreArgs()] * len(infos)
        found = await _all_of(read([info], [how]) for info, how in zip(infos, args, strict=True))
        return [array for (array,) in found]

    async def metadata(self, infos: Sequence[Any]) -> list[Any]:
        read = super().metadata
        return [entry for (entry,) in await _all_of(read([info]) for info in infos)]


async def _all_of(jobs: Iterable[Awaitable[Any]]) -> list[Any]:
    results = await asyncio.gather(*jobs, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


async def _write(value: Any, info: Any, turn: asyncio.Semaphore) -> None:
    await info.await_path_creation()
    # Orbax's own chunks divide the shape, so a prime length would give thousands.
    shape = _piece_shape(value.shape, value.itemsize)
    folder = f"{info.parent_dir.as_posix()}/{_FOLDER}/"
    spec = {
        "driver": "zarr",
        "kvstore": {
            **_DATABASE,
            # Only the manifest is ever replaced, so the other files need no lock or rename.
            "base": {"driver": "file", "path": folder, "file_io_locking": {"mode": "non_atomic"}},
            "manifest": {"driver": "file", "path": folder},
            "path": info.name,
        },
        "dtype": value.dtype.name,
        "metadata": {"shape": value.shape, "chunks": shape, "compressor": _COMPRESSOR},
        "store_data_equal_to_fill_value": True,  # Orbax takes a missing chunk for damage
        "recheck_cached_data": False,
        "recheck_cached_metadata": False,
    }
    store = await ts.open(spec, create=True, open=True, context=info.ts_context)
    cuts = [
        [slice(start, min(start + step, length)) for start in range(0, length, step)]
        for length, step in zip(value.shape, shape, strict=True)
    ]
    # Small arrays do not queue, so that TensorStore commits them together.
    for where in itertools.product(*cuts):
        async with turn if value.nbytes > PIECE_BYTES else contextlib.nullcontext():
            await store[where].write(value[where], can_reference_source_data_indefinitely=True)


def _piece_shape(shape: Sequence[int], itemsize: int) -> list[int]:
    """The last axes stay whole as far as they fit, so that a piece is contiguous."""
    piece, room = [], PIECE_BYTES // itemsize
    for length in reversed(shape):
        piece.append(max(min(length, room), 1))
        room //= length
    return piece[::-1]
