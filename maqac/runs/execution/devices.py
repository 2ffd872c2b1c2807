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
    present = jax.device_count()
    work = cells or math.gcd(trainer.num_envs, trainer.batch_size)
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
            shared = f"both num_envs ({trainer.num_envs}) and batch_size ({trainer.batch_size})"
        raise ValueError(f"{count} devices must divide {shared}")
    return count
