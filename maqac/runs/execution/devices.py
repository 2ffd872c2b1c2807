"""Decide how many devices a run uses."""

import math

import jax

from maqac.training.trainer import Trainer
from maqac_envs.validation import require_integer


def count_devices(
    trainer: Trainer, cells: int | None, *, asked: int | None, usual: int | None
) -> int:
    """Devices share the `cells` of a sweep evenly, or else the envs and batches of one run.

    Unless `asked`, several processes use all their devices, and one process as many as it can up
    to `usual`: by default all for a sweep and 1 for a single run.
    """
    if trainer.env.on_host:
        if asked not in (None, 1) or jax.process_count() > 1:
            raise ValueError("an env that runs on the host serves one device, in one process")
        return 1
    present = jax.device_count()
    names = [name for name in ("num_envs", "batch_size") if name not in trainer.experience.unused]
    sizes = {name: getattr(trainer, name) for name in names}
    work = cells or math.gcd(*sizes.values())
    if asked is None and jax.process_count() == 1:
        most = min(usual or (present if cells else 1), present)
        return max(count for count in range(1, most + 1) if work % count == 0)
    count = present if asked is None else asked
    require_integer("devices", count)
    if count > present:
        hint = "; JAX_NUM_CPU_DEVICES makes more" if jax.default_backend() == "cpu" else ""
        raise ValueError(f"devices is {count}, and JAX has {present}{hint}")
    if count < present and jax.process_count() > 1:
        raise ValueError(f"several processes use all their {present} devices; leave devices out")
    if work % count:
        shared = f"the sweep's {cells} cells"
        if not cells:
            shared = " and ".join(f"{name} ({size})" for name, size in sizes.items())
            shared = f"both {shared}" if len(sizes) > 1 else shared
        raise ValueError(f"{count} devices must divide {shared}")
    return count
