"""Find this machine's NVIDIA GPUs without JAX, and say why JAX does not use them."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax

from maqac.diagnosis.findings import Finding, finding

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
# For each version of CUDA, newest first: the oldest driver and compute capability that JAX takes.
_NEEDS = {13: (580, 7.5), 12: (525, 5.2)}


class Gpu(NamedTuple):
    name: str
    driver: int
    capability: float


def check(versions: Mapping[str, str]) -> Finding:
    """Whether JAX uses the GPU, if there is one. `versions` are those of the installed packages."""
    if jax.default_backend() != "cpu":
        return finding("accelerator", "passed", f"JAX uses the {jax.default_backend().upper()}")
    try:
        gpus = listed()
    except OSError as error:
        if not _is_on_the_bus():
            return finding("accelerator", "skipped", f"no usable NVIDIA GPU was found ({error})")
        return finding("accelerator", "failed", f"an NVIDIA GPU has no working driver: {error}")
    if not gpus:
        return finding("accelerator", "skipped", "no NVIDIA GPU was found")
    unused = f"JAX does not use the {gpus[0].name}"
    if choice := _users_choice():
        return finding("accelerator", "warning", f"{unused}, because {choice}")
    return finding("accelerator", "failed", f"{unused}: {obstacle(gpus[0], versions)}")


def listed() -> list[Gpu]:
    """The GPUs that the driver knows; OSError if it cannot be asked."""
    if (program := shutil.which("nvidia-smi")) is None:
        raise OSError("nvidia-smi is not installed")
    query = program, "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"
    answer = subprocess.run(query, capture_output=True, text=True, errors="replace")
    try:
        answer.check_returncode()
        rows = [line.rsplit(", ", 2) for line in answer.stdout.strip().splitlines()]
        return [Gpu(name, int(driver.split(".")[0]), float(level)) for name, driver, level in rows]
    except (subprocess.CalledProcessError, ValueError):
        said = " ".join((answer.stdout + answer.stderr).split())
        raise OSError(f"nvidia-smi says: {said}") from None


def obstacle(gpu: Gpu, versions: Mapping[str, str]) -> str:
    """What keeps JAX from `gpu`, and what to do about it."""
    if sys.platform == "win32":
        return "JAX has no CUDA build for Windows; use WSL 2"
    fitting = [
        cuda
        for cuda, (driver, capability) in _NEEDS.items()
        if gpu.driver >= driver and gpu.capability >= capability
    ]
    has = f"driver {gpu.driver} and compute capability {gpu.capability}"
    if not fitting:
        driver, capability = _NEEDS[min(_NEEDS)]
        return f"it has {has}, and JAX needs at least {driver} and {capability}"
    advice = f'pip install "maqac[cuda{fitting[0]}]"'
    plugins = {cuda: x for cuda in _NEEDS if (x := versions.get(f"jax-cuda{cuda}-plugin"))}
    if not plugins:
        return f"JAX's CUDA plugin is not installed; {advice}"
    for cuda, version in plugins.items():
        if cuda not in fitting:
            driver, capability = _NEEDS[cuda]
            return (
                f"it has {has}, and CUDA {cuda} needs at least {driver} and {capability}; "
                f"pip uninstall jax-cuda{cuda}-plugin jax-cuda{cuda}-pjrt, and {advice}"
            )
        if version != versions.get("jaxlib"):
            return (
                f"jax-cuda{cuda}-plugin is {version}, and jaxlib {versions.get('jaxlib')}; "
                f'pip install --upgrade "jax[cuda{cuda}]"'
            )
    try:
        jax.devices("cuda")
    except RuntimeError as error:
        return f"JAX says: {error}"
    return "the CPU is JAX's default; unset JAX_PLATFORM_NAME"


def _users_choice() -> str | None:
    platforms = jax.config.values["jax_platforms"]
    if platforms and platforms.split(",")[0] == "cpu":
        return f"JAX_PLATFORMS is {platforms!r}"
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1", "NoDevFiles"):
        return f"CUDA_VISIBLE_DEVICES is {visible!r}"
    return None


def _is_on_the_bus() -> bool:
    return any(
        (device / "vendor").read_text().strip() == _NVIDIA
        and (device / "class").read_text().startswith(_DISPLAY_CLASS)
        for device in _PCI_DEVICES.glob("*")
    )
