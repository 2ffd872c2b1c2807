"""How a task's settings follow the device that it is trained on."""

import contextlib
from pathlib import Path
from typing import Any

import jax

from maqac import settings
from maqac.trainer import Trainer
from maqac_envs import Env
from maqac_envs.registry import Task

_ACCELERATOR_ENVS = 1024
_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16"}
_CPU_DESCRIPTION = Path("/proc/cpuinfo")


def adapted(tuned: dict[str, Any], env: Env) -> dict[str, Any]:
    """`tuned`, whose values are a CPU's, for JAX's default device."""
    if jax.default_backend() == "cpu":
        return tuned if has_bfloat16() else {k: v for k, v in tuned.items() if k != "precision"}
    if not isinstance(env, Task):  # whose rows may be of any size, and which may run on the host
        return tuned
    if env.options.get("engine") == "c" or env.options.get("obs") == "rgb":
        return tuned
    usual = settings.values(Trainer) | tuned
    more = _ACCELERATOR_ENVS // usual["num_envs"]
    return tuned | {
        "num_envs": _ACCELERATOR_ENVS,
        "batch_size": 16 * usual["batch_size"],
        "updates_per_step": 2 * usual["updates_per_step"],
        "replay_size": 8 * usual["replay_size"],
        "warmup_steps": 4 * usual["warmup_steps"],
        "ramp_steps": more * usual["ramp_steps"],  # each env gets through as many short episodes
    }


def has_bfloat16() -> bool:
    """Whether this CPU multiplies in bfloat16, which others only imitate, and slowly."""
    with contextlib.suppress(OSError):
        return not _BFLOAT16_FLAGS.isdisjoint(_CPU_DESCRIPTION.read_text().split())
    return False
