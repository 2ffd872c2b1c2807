"""Spend little time on compiling."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from maqac.runs.execution.allocator import return_freed_memory
from maqac_envs.machine import usable_cores

_CACHE_BYTES = 2**30
_DETERMINISTIC = {
    "xla_gpu_deterministic_ops": True,
    "xla_gpu_exclude_nondeterministic_ops": True,
    "xla_gpu_autotune_level": 0,
}


def compiler_options(
    *, hastily: bool = False, plainly: bool = False, deterministic: bool = False
) -> dict[str, Any]:
    """XLA's, for one program.

    On a CPU, a program compiled `hastily` takes a quarter of the time, and runs slower. One
    compiled `plainly` takes about half, and only a learner's updates then run slower. On a GPU, a
    `deterministic` one sums in a fixed order, in kernels that were not chosen by timing.
    """
    options: dict[str, Any] = dict(_DETERMINISTIC) if deterministic else {}
    if hastily and jax.default_backend() == "cpu":
        options["xla_backend_optimization_level"] = 0
    # Before jax 0.11 there is still the older, quicker code generator.
    if (hastily or plainly) and jax.default_backend() == "cpu" and jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
    return options


def in_turn(compiling: Callable[[], Any]) -> Future[Any]:
    """In the background, once a core is free. A compiler can take a gigabyte while it works.

    XLA compiles without the GIL, so the next program can be traced meanwhile.
    """

    def run() -> Any:
        with _free_cores():
            program = compiling()
            return_freed_memory()
        return program

    return in_background(run)


@functools.cache
def _free_cores() -> threading.Semaphore:
    return threading.Semaphore(usable_cores())


def in_background(function: Callable[[], Any]) -> Future[Any]:
    pool = ThreadPoolExecutor(1)
    result = pool.submit(function)
    pool.shutdown(wait=False)
    return result


def shun_cache_among_cpu_hosts() -> None:
    """A cached program makes its exchanges in another order than one that another host compiled."""
    if jax.process_count() > 1 and jax.default_backend() == "cpu":
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()


def use_cache() -> None:
    """Keep compiled programs for later processes, unless the user has set JAX's cache up."""
    cache_programs_with_callbacks()
    chosen = jax.config.values
    if chosen["jax_compilation_cache_dir"] or not chosen["jax_enable_compilation_cache"]:
        return
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "maqac", "jax")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # its files are run as code
    except (OSError, RuntimeError):  # no home, or a read-only one
        return
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@functools.cache
def cache_programs_with_callbacks() -> None:
    """Let jax 0.10.2, the last for Python 3.11, cache those that call C MuJoCo, as 0.11 does.

    Its runtime can already load them. This uses private modules, and so fits that version alone.
    """
    if jax.__version_info__ != (0, 10, 2):
        return
    from jax._src import compilation_cache as caching
    from jax._src import compiler

    usual = compiler.compile_or_get_cached

    def cached(*arguments: Any) -> Any:
        backend, module, devices, options, callbacks, device_list = arguments[:6]
        is_wanted = callbacks and backend.platform == "cpu" and caching.is_cache_used(backend)
        if not is_wanted or (cache := caching._get_cache(backend)) is None:
            return usual(*arguments)
        # Under JAX's own key, another process would load the program without its callbacks.
        key = f"{caching.get_cache_key(module, devices, options, backend)}-callbacks"
        with contextlib.suppress(Exception):  # as for any entry that cannot be read
            if stored := cache.get(key):
                code = caching.decompress_executable(stored)
                return backend.deserialize_executable(code, device_list, options, callbacks)
        program = usual(*arguments)
        with contextlib.suppress(OSError):
            cache.put(key, caching.compress_executable(program.serialize()))
        return program

    compiler.compile_or_get_cached = cached  # type: ignore[assignment]
