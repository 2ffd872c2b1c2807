"""What this machine's devices can do."""

import contextlib
from pathlib import Path
from typing import Any

import jax

_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16"}
_CPU_DESCRIPTION = Path("/proc/cpuinfo")
_FIRST_WITH_BFLOAT16 = 8  # NVIDIA's compute capability: an A100 has 8.0, and a T4 7.5


def has_bfloat16() -> bool:
    """Whether the device multiplies in bfloat16. One that only imitates it is slow."""
    if jax.default_backend() == "cpu":
        with contextlib.suppress(OSError):
            return not _BFLOAT16_FLAGS.isdisjoint(_CPU_DESCRIPTION.read_text().split())
        return False
    major = str(getattr(jax.local_devices()[0], "compute_capability", "")).partition(".")[0]
    return not major.isdecimal() or int(major) >= _FIRST_WITH_BFLOAT16


def host_device() -> Any:
    """This process's CPU; None if JAX_PLATFORMS leaves it out, as then C MuJoCo cannot run."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None
