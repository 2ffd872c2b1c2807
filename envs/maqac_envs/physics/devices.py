"""Where MJX's constants go.

Left to itself, MJX commits them to `jax.devices()[0]`, which belongs to the first process alone
and need not be the device that the user chose.
"""

from typing import TypeVar

import jax

Tree = TypeVar("Tree")


def default_device() -> jax.Device:
    """This process's device for new arrays, which `jax.default_device` may have chosen."""
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)[0]
    return chosen


def default_platform() -> str:
    """`jax.default_backend()`, which by itself takes no notice of `jax.default_device`."""
    if jax.default_device.value is None:
        return jax.default_backend()
    platform: str = default_device().platform
    return platform


def uncommitted(tree: Tree) -> Tree:
    """The same arrays, free to follow a computation to any device."""
    free: Tree = jax.device_put(jax.device_get(tree))
    return free
