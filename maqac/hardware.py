"""How a task's settings follow the device that it is trained on."""

import contextlib
from pathlib import Path
from typing import Any

import jax

from maqac import settings
from maqac.trainer import Trainer
from maqac_envs import Env
from maqac_envs.registry import Task

ACCELERATOR_ENVS = 1024
# These grow with the number of envs, up to a factor.
_GROWTH = {"batch_size": 16, "updates_per_step": 2, "replay_size": 8, "warmup_steps": 4}
_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16"}
_CPU_DESCRIPTION = Path("/proc/cpuinfo")


def runs_on_accelerator(env: Env) -> bool:
    """False for an env of the user's, whose rows may be of any size, and which may use the host."""
    if jax.default_backend() == "cpu" or not isinstance(env, Task):
        return False
    return env.options.get("engine") != "c" and env.options.get("obs") != "rgb"


def scaled(tuned: dict[str, Any], num_envs: int) -> dict[str, Any]:
    """`tuned`, whose values are a CPU's, for `num_envs` on an accelerator."""
    usual = settings.values(Trainer) | tuned
    more = max(num_envs // usual["num_envs"], 1)
    grown = {name: usual[name] * min(more, most) for name, most in _GROWTH.items()}
    # Each env gets through as many short episodes as on a CPU.
    return tuned | grown | {"num_envs": num_envs, "ramp_steps": more * usual["ramp_steps"]}


def has_bfloat16() -> bool:
    """Whether the device multiplies in bfloat16. A CPU that only imitates it is slow."""
    if jax.default_backend() != "cpu":
        return True
    with contextlib.suppress(OSError):
        return not _BFLOAT16_FLAGS.isdisjoint(_CPU_DESCRIPTION.read_text().split())
    return False
