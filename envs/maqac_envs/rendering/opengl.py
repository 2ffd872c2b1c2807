"""One thread that owns the process's OpenGL context and does all the drawing.

A context belongs to one thread, and JAX runs callbacks on any. A thread of our own also leaves
alone whichever context the user's code, or Gymnasium, has made current.
"""

import atexit
import ctypes
import importlib
import os
import queue
import sys
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import mujoco

T = TypeVar("T")

_LINUX_LIBRARIES = {"egl": ("libEGL.so.1",), "osmesa": ("libOSMesa.so.8", "libOSMesa.so.6")}
_ALIASES = {"glx": "glfw", "wgl": "glfw"}
_ANY = ("", "1", "enable", "enabled", "on", "true")  # values of MUJOCO_GL that name no back end
_OFF = ("0", "disable", "disabled", "false", "off")
_EGL_PACKAGES = "libegl1 libopengl0 libgl1-mesa-dri"


class Painter:
    """Runs functions, one at a time, with the context current."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._jobs = queue.SimpleQueue()
        self._buffers: dict[int, mujoco.MjrContext] = {}
        # A daemon, because Python waits for other threads before it calls `_close`.
        self._thread = threading.Thread(target=self._serve, name="maqac-opengl", daemon=True)
        self._thread.start()
        try:
            self._context = self.run(_open_context)
        except BaseException:
            self._jobs.put(None)
            raise
        # Registered after MuJoCo's own handler, so this runs while the display is still open.
        atexit.register(self._close)

    def run(self, job: Callable[[], T]) -> T:
        if not self._thread.is_alive():
            raise RuntimeError("cannot render in a forked process or after exit; use 'spawn'")
        future: Future[T] = Future()
        self._jobs.put((job, future))
        return future.result()

    def allocate(self, model: mujoco.MjModel) -> mujoco.MjrContext:
        """Upload a model and make its offscreen buffer."""
        buffers = self.run(lambda: mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50))
        self._buffers[id(buffers)] = buffers
        return buffers

    def release(self, buffers: mujoco.MjrContext) -> None:
        """Does not wait, so that the garbage collector may call it on any thread."""
        self._jobs.put((lambda: self._buffers.pop(id(buffers)).free(), Future()))

    def _serve(self) -> None:
        while item := self._jobs.get():
            job, future = item
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)
            del item, job, future  # an idle thread must not keep a camera alive

    def _close(self) -> None:
        def free() -> None:
            while self._buffers:
                self._buffers.popitem()[1].free()
            self._context.free()

        self._jobs.put((free, Future()))
        self._jobs.put(None)
        self._thread.join()


_starting = threading.Lock()
_painter: Painter | None = None


def painter() -> Painter:
    """The process's painter. Raises a ValueError that says what to install if OpenGL is missing."""
    global _painter
    with _starting:
        _painter = _painter or Painter()
        return _painter


def _open_context() -> Any:
    # Not `mujoco.GLContext`, which was chosen when MuJoCo was imported and by default needs a
    # display.
    wanted = os.environ.get("MUJOCO_GL", "").lower().strip()
    if wanted in _OFF:
        raise ValueError(f"rendering is turned off by MUJOCO_GL={wanted}; unset that variable")
    problems = []
    for name in _candidates() if wanted in _ANY else [_ALIASES.get(wanted, wanted)]:
        try:
            return _open(name)
        except Exception as error:  # a missing library shows up as almost any kind of error
            reason = str(error).strip().split("\n")[0].split(". ")[0] or type(error).__name__
            problems.append(f"{name}: {reason}")
    if wanted not in _ANY:
        fix = f"unset MUJOCO_GL={wanted} or install its library (egl: apt install {_EGL_PACKAGES})"
    elif sys.platform == "linux":
        fix = f"on Debian or Ubuntu, apt install {_EGL_PACKAGES}"
    else:
        fix = "install a graphics driver"
    raise ValueError(f"rendering needs OpenGL: {fix} [{'; '.join(problems)}]")


def _candidates() -> list[str]:
    if sys.platform != "linux":
        return ["cgl"] if sys.platform == "darwin" else ["glfw"]
    display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return ["egl", "osmesa", "glfw"] if display else ["egl", "osmesa"]


def _open(name: str) -> Any:
    if name not in ("cgl", "egl", "glfw", "osmesa"):
        raise ValueError("not a back end of MuJoCo's")
    # PyOpenGL binds to one platform for good, so it must not be imported for one that is absent.
    libraries = _LINUX_LIBRARIES.get(name)
    if libraries and not any(map(_loads, libraries)):
        raise OSError(f"cannot load {libraries[0]}")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="glfw")  # its failures are only warnings
        context = importlib.import_module(f"mujoco.{name}").GLContext(16, 16)
        if not context._context:
            raise OSError("cannot open a window")
        context.make_current()
    return context


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
