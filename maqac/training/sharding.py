"""Share an array axis out over devices: the envs of one run, or the cells of a sweep."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from maqac_envs import keys
from maqac_envs.types import ArrayTree

Devices = Sequence[Any]

_AXIS = "devices"


def validate(devices: Any, **sizes: int) -> None:
    """Refuse anything but distinct devices, or a count of them that leaves `sizes` uneven."""
    is_list = isinstance(devices, tuple) and all(isinstance(x, jax.Device) for x in devices)
    if not is_list or not 0 < len(devices) == len(set(devices)):
        raise ValueError(f"devices must be a list such as jax.devices() gives, not {devices!r}")
    for name, size in sizes.items():
        if size % len(devices):
            raise ValueError(f"{len(devices)} devices must divide {name}, which is {size}")


def replicated(devices: Devices) -> NamedSharding:
    return NamedSharding(_mesh(devices), PartitionSpec())


def split(devices: Devices) -> NamedSharding:
    """Each device holds an equal part of the leading axis."""
    return NamedSharding(_mesh(devices), PartitionSpec(_AXIS))


def on_each(devices: Devices, function: Callable[..., Any], *, axis: int = 0) -> Callable[..., Any]:
    """`function` on each device's part of its arguments, with the results joined along `axis`.

    Whatever it closes over is whole on every device. Host callbacks inside stay on their host.
    """
    results = PartitionSpec(*[None] * axis, _AXIS)
    mapped: Callable[..., Any] = jax.shard_map(
        function,
        mesh=_mesh(devices),
        in_specs=PartitionSpec(_AXIS),
        out_specs=results,
        check_vma=False,
    )
    return mapped


def with_own_keys(
    devices: Devices | None,
    function: Callable[[Array, ArrayTree], Any],
    key: Array,
    parts: ArrayTree,
    *,
    axis: int = 0,
) -> Any:
    """`function(key, parts)`; with `devices`, on each one's part and with a key for each."""
    if devices is None:
        return function(key, parts)
    mapped = on_each(devices, lambda own, parts: function(own[0], parts), axis=axis)
    return mapped(keys.split(key, len(devices)), parts)


def _mesh(devices: Devices) -> Mesh:
    return Mesh(np.array(devices), (_AXIS,))
