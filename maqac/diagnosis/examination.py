"""Run each group of checks in a process of its own.

A broken driver or kernel can end a process, or hang it. That must cost one check and not the
report. This process starts no JAX backend, which would claim most of a GPU's memory.
"""

import functools
import importlib.metadata
import json
import platform
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax

import maqac
from maqac.defaults import hardware
from maqac.diagnosis import engines, gpus, training
from maqac.diagnosis.findings import Finding, finding
from maqac.runs.execution.compilation import use_cache
from maqac.runs.storage.folder import json_line

_PACKAGES = (
    *("jax", "jaxlib", "jax-cuda12-plugin", "jax-cuda13-plugin", "libtpu", "flax", "optax"),
    *("mujoco-core", "mujoco-mjx", "warp-lang", "gymnasium", "jaxmarl", "numpy"),
)
_TIMEOUT_SECONDS = 600
_MARK = "maqac finding: "  # libraries print too
_SERVE = "import sys; from maqac.diagnosis.examination import serve; serve(sys.argv[1])"


def versions() -> dict[str, str]:
    found = {"maqac": maqac.__version__, "python": platform.python_version()}
    for name in _PACKAGES:
        if installed := next(iter(importlib.metadata.distributions(name=name)), None):
            found[name] = installed.version
    return found


def _check_devices() -> Iterator[Finding]:
    """The first finding carries the list of devices."""
    try:
        devices = jax.devices()
    except RuntimeError as error:  # a plugin that is installed and cannot start
        yield finding("devices", "failed", f"JAX cannot start: {error}")
        return
    listed = [
        {
            "id": device.id,
            "platform": device.platform,
            "kind": device.device_kind,
            "memory_bytes": (device.memory_stats() or {}).get("bytes_limit"),
            "bfloat16": hardware.has_bfloat16(),
        }
        for device in devices
    ]
    kinds = f"{len(devices)} x {devices[0].device_kind}"
    kinds += ", with bfloat16" if hardware.has_bfloat16() else ", without bfloat16"
    yield finding("devices", "passed", kinds) | {"devices": listed}
    yield gpus.check(versions())


GROUPS: dict[str, Callable[[], Iterator[Finding]]] = {
    "devices": _check_devices,
    **{f"engine {name}": functools.partial(engines.check, name) for name in ("c", "mjx", "warp")},
    "training": training.check,
}


def examine(group: str) -> list[Finding]:
    """The findings of `group`, and one more if its process failed."""
    command = sys.executable, "-P", "-c", _SERVE, group
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, errors="replace"
    ) as process:
        try:
            output, errors = process.communicate(timeout=_TIMEOUT_SECONDS)
            problem = _problem(process.returncode)
        except subprocess.TimeoutExpired:
            process.kill()
            (output, errors), problem = process.communicate(), f"no answer in {_TIMEOUT_SECONDS} s"
    marked = (line.partition(_MARK) for line in output.splitlines())
    found: list[Any] = [json.loads(text) for _, mark, text in marked if mark]
    found += [finding(group, "failed", problem)] if problem else []
    # JAX only logs why a plugin did not start, and a native library prints why it aborts.
    if logged := " ".join(errors.strip().splitlines()[-5:]):
        for check in (check for check in found if not check["ok"]):
            check["message"] += f"; it logged: {logged}"
    return found


def _problem(status: int) -> str | None:
    if not status:
        return None
    ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return f"its process ended with {ending}"


def serve(group: str) -> None:
    """Print the findings of `group` as they come."""
    use_cache()
    start = time.monotonic()

    def report(found: Finding) -> None:
        nonlocal start
        seconds, start = time.monotonic() - start, time.monotonic()
        print(_MARK + json_line(found | {"seconds": round(seconds, 1)}), flush=True)

    try:
        for found in GROUPS[group]():
            report(found)
    except Exception as error:  # whatever it is, it is the finding
        report(finding(group, "failed", f"{type(error).__name__}: {error}"))
