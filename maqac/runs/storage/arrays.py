"""A pytree's arrays in zip files: one `.npy` for each leaf, named by the leaf's path.

Such a file names no class, and opens on any devices. Zip's checksums detect damage.
"""

import collections
import contextlib
import math
import re
import sys
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from maqac.runs.execution.memory import free_host_bytes
from maqac_envs.types import ArrayTree

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Tree = TypeVar("Tree")
# By name, things with a `shape` and a `dtype` that give NumPy arrays when they are sliced.
Stored = Mapping[str, Any]

# A shard's name begins with the index of its first element in the whole array.
_MEMBER = re.compile(r"(?:(?P<start>\d+(?:,\d+)*)/)?(?P<name>.*)\.npy(?P<zstd>\.zst)?", re.DOTALL)
_SMALL_BYTES = 2**24


class Misfit(ValueError):
    """Arrays that are sound, but are not those that were asked for."""


def by_name(tree: ArrayTree) -> dict[str, Any]:
    """The leaves by their paths, such as "learner.actor.params". Random keys become integers."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): _without_keys(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def write(path: Path, tree: ArrayTree) -> None:
    """Write this process's share of `tree`. The first writes what all hold alike.

    Zip's own compression would take ten times as long as Zstandard's over a replay.
    """
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in _own_parts(tree):
            with (
                archive.open(f"{name}.npy.zst", "w", force_zip64=True) as member,
                zstd.open(member, "w", level=1) as stream,
            ):
                np.lib.format.write_array(stream, np.asarray(array), allow_pickle=False)


@contextlib.contextmanager
def opened(paths: Iterable[Path]) -> Iterator[Stored]:
    """The arrays that `write` or `numpy.savez` put in these files. Only their headers are read."""
    with contextlib.ExitStack() as stack:
        parts = collections.defaultdict(list)
        for path in paths:
            archive = stack.enter_context(zipfile.ZipFile(path))
            for member in filter(None, map(_MEMBER.fullmatch, archive.namelist())):
                parts[member["name"]].append(_Part(archive, member))
        yield {name: _Array(its) for name, its in parts.items()}


@contextlib.contextmanager
def reporting_damage(problem: str, advice: str = "") -> Iterator[None]:
    """Damage to an archive comes as almost any kind of error. Make each a one-line ValueError."""
    try:
        yield
    except (Misfit, jax.errors.JaxRuntimeError):
        raise
    except Exception as error:
        raise ValueError(f"{problem}: {' '.join(str(error).split())[:200]}{advice}") from error


def require_fit(stored: Stored, like: ArrayTree, problem: str) -> None:
    """Under each top-level name of `like`, `stored` must have the same arrays and shapes."""
    wanted = by_name(like)
    for name, template in wanted.items():
        if name not in stored and np.size(template):
            raise Misfit(f"{problem}: {name} is absent")
        if name in stored and (found := stored[name].shape) != np.shape(template):
            raise Misfit(f"{problem}: {name} has shape {found}, and needs {np.shape(template)}")
    tops = {name.partition(".")[0] for name in wanted}
    if unused := [name for name in stored.keys() - wanted if name.partition(".")[0] in tops]:
        raise Misfit(f"{problem}: {min(unused)} is left over")


def restore(stored: Stored, like: Tree, problem: str) -> Tree:
    """A pytree like `like`, whose leaves may name their devices. Nothing else is read."""
    require_fit(stored, like, problem)
    wanted = by_name(like)
    # An array is held twice for a moment, so the largest come while there is most room.
    order = sorted(wanted, key=lambda name: -wanted[name].size)
    placed = {name: _place(stored.get(name), wanted[name]) for name in order}
    leaves = [
        jax.random.wrap_key_data(placed[name], dtype=leaf.dtype) if _is_key(leaf) else placed[name]
        for name, leaf in zip(wanted, jax.tree.leaves(like), strict=True)
    ]
    restored: Tree = jax.tree.unflatten(jax.tree.structure(like), leaves)
    return restored


def require_room(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """Refuse to read an array that would not fit, since a header may claim any shape."""
    size = math.prod(shape) * dtype.itemsize
    if size > _SMALL_BYTES and size > (free := free_host_bytes()):
        raise ValueError(f"{name} of shape {shape} needs more than the {free / 1e9:,.1f} GB free")


def _place(stored: Any, template: Any) -> jax.Array:
    def read(index: Any) -> NDArray[Any]:
        array = stored[index] if template.size else np.zeros(template.shape)[index]
        # NumPy stores a type that is not its own, such as bfloat16, as plain bytes.
        array = array.view(template.dtype) if array.dtype.kind == "V" else array
        return np.asarray(array, template.dtype)  # which jax_enable_x64 may have changed

    where: Any = getattr(template, "sharding", None)
    if isinstance(getattr(where, "mesh", None), jax.sharding.Mesh):
        placed: jax.Array = jax.make_array_from_callback(template.shape, where, read)
    else:
        placed = jnp.asarray(read(...))
    return placed.block_until_ready()


class _Part:
    """One member of an archive: an array, or a shard of one."""

    def __init__(self, archive: zipfile.ZipFile, member: re.Match[str]) -> None:
        self._archive, self._member = archive, member
        with self._open() as stream:
            np.lib.format.read_magic(stream)
            self.shape, _, self.dtype = np.lib.format.read_array_header_1_0(stream)
        start = member["start"].split(",") if member["start"] else [0] * len(self.shape)
        self.start = np.array(start, int)
        self.stop = self.start + np.array(self.shape, int)

    def read(self) -> NDArray[Any]:
        require_room(self._member["name"], self.shape, self.dtype)
        with self._open() as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
            if stream.read(1):  # zip compares its checksum at the end
                raise ValueError(f"{self._member['name']} is longer than its shape")
        return array

    @contextlib.contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        with self._archive.open(self._member.string) as member:
            stream: Any = zstd.open(member) if self._member["zstd"] else member
            with stream:
                yield stream


class _Array:
    """Slicing it reads only the shards that are needed, however the array was shared out."""

    def __init__(self, parts: list[_Part]) -> None:
        self._parts, self.dtype = parts, parts[0].dtype
        self.shape = tuple(np.max([part.stop for part in parts], axis=0).tolist())
        if sum(math.prod(part.shape) for part in parts) != math.prod(self.shape):
            raise ValueError("the shards of an array do not add up")

    def __getitem__(self, index: Any) -> NDArray[Any]:
        if len(self._parts) == 1:
            return np.asarray(self._parts[0].read()[index])
        index = [slice(None)] * len(self.shape) if index is ... else index
        start, stop, _ = np.array([*map(slice.indices, index, self.shape)]).T
        region = np.empty(stop - start, self.dtype)
        for part in self._parts:
            low, high = np.maximum(start, part.start), np.minimum(stop, part.stop)
            if (low < high).all():
                shared = part.read()[*map(slice, low - part.start, high - part.start)]
                region[*map(slice, low - start, high - start)] = shared
        return region


def _own_parts(tree: ArrayTree) -> Iterator[tuple[str, Any]]:
    for name, array in by_name(tree).items():
        if not array.size:
            continue
        if isinstance(array, jax.Array) and not array.is_fully_replicated:
            for shard in array.addressable_shards:
                if shard.replica_id == 0:
                    yield f"{','.join(str(x.start or 0) for x in shard.index)}/{name}", shard.data
        elif jax.process_index() == 0:
            yield name, array


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _without_keys(leaf: Any) -> Any:
    if not _is_key(leaf):
        return leaf
    if isinstance(leaf, jax.ShapeDtypeStruct):
        integers = jax.eval_shape(jax.random.key_data, leaf)
        return leaf.update(shape=integers.shape, dtype=integers.dtype)
    return jax.random.key_data(leaf)
