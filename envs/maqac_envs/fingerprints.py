"""A digest of a value, which differs for unlike values and is the same in every process.

Pickles will not do: they hold addresses, line numbers, paths and the order of sets. So this reads
what a value is made of. A function of the user's is its instructions and the values that they
read. One of a library is its name and its closure, so that an upgrade changes little.
"""

import argparse
import dataclasses
import enum
import functools
import hashlib
import inspect
import os
import re
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any

import jax
import mujoco
import numpy as np

from maqac_envs import bytecode, records
from maqac_envs.tasks import Task
from maqac_envs.types import Env

_DEEPEST = 200  # values within values; Python's stack holds twice as many calls
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_OURS = ("maqac", "maqac_envs", "maqac_rollout")
_SCALARS = (bool, int, float, str, bytes)
_NOT_INPUTS = ("", ".log", ".jsonl", ".py")  # suffixes of files whose contents do not count
# A number that a constructor computes with one of these may differ in every process.
_NOISE = {
    *("time", "time_ns", "perf_counter", "perf_counter_ns", "monotonic", "now", "random"),
    *("id", "hash", "getpid", "getcwd", "cwd", "uuid4", "tempfile", "mkdtemp"),
}
_CONVERSIONS = {"float", "int", "bool", "tuple", "list", "dict", "np", "array", "asarray"}
_OUTPUT = re.compile(r"(^|_)(logs?|logdir|logfile|out|outdir|output|save|videos?)(_|$)", re.I)
_WRITING = ("w", "a", "wb", "ab", "w+", "a+", "write_text", "write_bytes")  # modes and methods
_CODE = (types.FunctionType, staticmethod, classmethod, property)
_VALUE = "value"  # stands for every instruction that loads a known one


def fingerprint(value: Any) -> str:
    """Twelve hexadecimal digits. A path stands for the contents of its file."""
    seen: dict[int, tuple[Any, str]] = {}  # which keeps each value alive, so its id stays its own

    def digest(value: Any, depth: int) -> str:
        if id(value) not in seen:
            seen[id(value)] = value, "itself"
            try:
                parts = _parts(value) if depth < _DEEPEST else "deep"
            except Exception:  # a closure may hold anything, and the run must still start
                parts = type(value).__name__
            if not isinstance(parts, str):
                digests = [digest(part, depth + 1) for part in parts]
                parts = str(sorted(digests) if isinstance(value, Set | Mapping) else digests)
            seen[id(value)] = value, hashlib.sha256(ascii(parts).encode()).hexdigest()
        return seen[id(value)][1]

    return digest(value, 0)[:12]


def beyond_json(values: Mapping[str, Any]) -> dict[str, str]:
    """The fingerprints of those `values` that JSON would only describe, or that name a file."""
    return {
        name: fingerprint(value)
        for name, value in values.items()
        if not records.is_whole(stored := records.to_json(value))
        or any(map(_is_input_file, jax.tree.leaves(stored)))
    }


def _parts(value: Any) -> str | Iterable[Any]:
    """The text that is `value`, or else the values that it is made of."""
    match value:
        case str() | os.PathLike() if _is_input_file(value):
            with Path(value).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        case os.PathLike():
            return repr(os.fspath(value))
        case float():
            return repr(int(value) if value.is_integer() else float(value))
        case None | int() | str() | bytes() | enum.Enum():
            return repr(value)
        case Mapping():
            return list(value.items())
        case list() | tuple() | deque() | Set():
            return list(value)
        case argparse.Namespace() | types.SimpleNamespace():  # all of a script's options
            return [{name: _read(name, x) for name, x in vars(value).items()}]
        case types.ModuleType():
            return value.__name__
        case type():
            return _class(value)
        case types.FunctionType():
            return _function(value)
        case types.MethodType():
            return value.__func__, value.__self__
        case functools.partial():
            return value.func, value.args, value.keywords
        case property():
            return [value.fget]
        case Task():
            return _parts(value.made_of)
        case mujoco.MjModel():
            return _numbers_in(value), _numbers_in(value.opt)
    return _array(value) if hasattr(type(value), "__array__") else _object(value)


def _is_input_file(value: Any) -> bool:
    is_path = isinstance(value, str | os.PathLike) and Path(value).suffix not in _NOT_INPUTS
    return is_path and os.path.isfile(value)  # noqa: PTH113 (pathlib's raises for a long text)


def _array(value: Any) -> str | Iterable[Any]:
    is_key = isinstance(value, jax.Array) and jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key)
    array = np.asarray(jax.random.key_data(value) if is_key else value)
    if array.dtype.hasobject:
        return [array.tolist()]
    if not array.ndim and array.dtype.kind in "biuf" and array.itemsize <= 8:
        return _parts(array.item())
    if array.dtype in (np.float64, np.int64):  # as JAX sees it, unless `jax_enable_x64` is set
        with np.errstate(over="ignore"):
            array = array.astype(f"{array.dtype.kind}4")
    digest = hashlib.sha256(array.ravel().view(np.uint8).data).hexdigest()
    return f"{array.dtype}{array.shape}{digest}"


def _numbers_in(struct: Any) -> dict[str, Any]:
    """Those of a MuJoCo struct, except what depends on where its files lie."""
    skipped = ("_", "nbuffer", "signature")
    names = [name for name in dir(struct) if "path" not in name and not name.startswith(skipped)]
    found = {name: getattr(struct, name) for name in names}
    return {name: x for name, x in found.items() if isinstance(x, np.ndarray | int | float)}


def _object(value: Any) -> str | Iterable[Any]:
    kind, held = type(value), records.held(value)
    if _is_library(kind.__module__):
        wrapped = held.get("__wrapped__") or held.get("__func__")  # as by `jit` or `staticmethod`
        if isinstance(value, staticmethod | classmethod) or wrapped is not None:
            return _parts(wrapped or value.__func__)
        if callable(value) and isinstance(name := getattr(value, "__name__", None), str):
            return name, getattr(value, "__self__", held.get("pyfunc"))  # as `np.vectorize` has
        if not held:
            return kind.__name__ if " at 0x" in (text := repr(value)) else text
    state = _arguments(value)
    if hasattr(kind, "reset") and hasattr(kind, "step") and not isinstance(value, Env):
        # An env that holds its own state: its other attributes are those of an episode.
        origins = bytecode.origins(_own_code(kind, "__init__"))
        given = {k for k, read in origins.items() if read - _CONVERSIONS == {bytecode.ARGUMENT}}
        state |= {
            name: x
            for name, x in held.items()
            if name in {"env", "aec_env", *given} or isinstance(x, mujoco.MjModel)
        }
        state["(registered)"] = getattr(held.get("spec"), "kwargs", None)
    elif not _is_library(kind.__module__) or not records.keeps_its_arguments(value):
        state |= _attributes(value)
    return kind, {name: x for name, x in state.items() if not _is_output(name, x)}


def _arguments(owner: Any) -> dict[str, Any]:
    """Those that it keeps. A library's default is left out, as its next version may add one."""
    parameters = records.parameters(owner)
    usual = {k: x.default for k, x in parameters.items() if _is_library(type(owner).__module__)}
    return {
        name: value
        for name, value in records.kept_arguments(owner).items()
        if not isinstance(value, (*_SCALARS, tuple, types.NoneType))
        or records.to_json(value) != records.to_json(usual.get(name, inspect.Parameter.empty))
    }


def _attributes(owner: Any) -> dict[str, Any]:
    """The public ones, and the private ones that the user's constructor sets."""
    kind = type(owner)
    origins = bytecode.origins(_own_code(kind, "__init__", "__post_init__"))
    private = {k: x for k, x in records.held(owner).items() if k in origins}
    noisy = {name for name, read in origins.items() if read & _NOISE and "jax" not in read}
    changing = bytecode.assigned(_own_code(kind, "reset", "step", "__call__"))
    return {
        name: x
        for name, x in (records.attributes(owner) | private).items()
        if name not in changing and not (name in noisy and isinstance(x, (*_SCALARS, os.PathLike)))
    }


def _own_code(kind: type, *methods: str) -> list[types.CodeType]:
    own = [vars(parent) for parent in kind.__mro__ if not _is_library(parent.__module__)]
    found = (members.get(name) for members in own for name in methods)
    return [method.__code__ for method in found if inspect.isfunction(method)]


def _class(kind: type) -> str | Iterable[Any]:
    """Its code and its constants. The defaults of its fields count only where they are used."""
    if _is_library(kind.__module__):
        return kind.__name__
    members = vars(kind)
    codes = [x.__code__ for x in members.values() if inspect.isfunction(x)]
    skipped = bytecode.assigned(codes)
    if dataclasses.is_dataclass(kind):
        skipped |= {*kind.__dataclass_fields__, "__init__", "replace"}

    def counts(name: str, member: Any) -> bool:
        if name.startswith("__"):
            return name in ("__init__", "__post_init__", "__call__", "__getitem__")
        if isinstance(member, list | set | dict):
            return not any(name in code.co_names and _fills(code) for code in codes)
        # Libraries keep their notes on a class under private names.
        is_plain = isinstance(member, (*_SCALARS, *_CODE, tuple, np.ndarray, jax.Array))
        return not _is_output(name, member) and (is_plain or not name.startswith("_"))

    own = {k: x for k, x in members.items() if k not in skipped and counts(k, x)}
    return kind.__name__, kind.__bases__, own


def _fills(code: types.CodeType) -> bool:
    stores = bytecode.assigned([code], ("STORE_SUBSCR",))
    return bool(stores or {"append", "add"}.intersection(code.co_names))


def _function(function: types.FunctionType) -> str | Iterable[Any]:
    code, closure = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if cell != types.CellType():  # which is empty
            closure[name] = cell.cell_contents
    names = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(names, reversed(function.__defaults__ or ()), strict=False))
    defaults = {k: _read(k, x) for k, x in (defaults | (function.__kwdefaults__ or {})).items()}
    if code.co_name == "<lambda>" or not _is_library(function.__globals__.get("__name__", "")):
        return list(_instructions(code, function.__globals__, closure)), defaults
    if hasattr(function, "__wrapped__"):
        return code.co_name, function.__wrapped__
    return (code.co_qualname, closure, defaults) if closure else code.co_qualname


def _instructions(
    code: types.CodeType, globals: Mapping[str, Any], closure: Mapping[str, Any]
) -> list[tuple[str, Any]]:
    """Each one with the value that it reads: of `options.pay`, that number and not all options."""
    scopes = {"LOAD_GLOBAL": globals, "LOAD_NAME": globals, "LOAD_DEREF": closure}
    assigned = bytecode.assigned([code], ("STORE_GLOBAL", "STORE_DEREF"))  # as a count of calls is
    found: list[tuple[str, Any]] = [("", None)] * 2
    filled = set()  # the ids of logs and caches, which hold whatever has happened so far
    for action, name in bytecode.steps(code):
        (kind_before, before), (kind, last) = found[-2:]
        is_store = action == "STORE_SUBSCR" or (action, name) == ("COPY", 2)  # as in `+=`
        if is_store and isinstance(before, dict | list):
            filled.add(id(before))
        if isinstance(name, str) and name in _WRITING and "FAST" not in action:
            filled |= {id(x) for _, x in found[-3:] if _is_path(x)}
        if action == bytecode.CONSTANT:
            is_code = isinstance(name, types.CodeType)
            found.append((_VALUE, _instructions(name, globals, closure) if is_code else name))
        elif action in scopes and name in scopes[action] and name not in assigned:
            value = scopes[action][name]
            is_place = name == "__file__" or (scopes[action] is globals and _is_folder(value))
            found.append((_VALUE, None if is_place else _read(name, value)))
        elif action in ("LOAD_ATTR", "LOAD_METHOD") and kind == _VALUE:
            if name in ("append", "add") and isinstance(last, list | set | deque):
                filled.add(id(last))
            elif _has_plain_attribute(last, name):
                found[-1] = _VALUE, _read(name, vars(last)[name])
            else:
                found.append(("attribute", name))
        elif action == "BINARY_SUBSCR" and (
            kind_before == kind == _VALUE
            and isinstance(before, dict)
            and isinstance(last, str)
            and last in before
        ):
            found[-2:] = [(_VALUE, _read(last, before[last]))]
        else:
            found.append((action, name))
    return [(kind, None if id(value) in filled else value) for kind, value in found]


def _read(name: str, value: Any) -> Any:
    """None for a variable in which two seeds of one experiment differ."""
    return None if name == "seed" or _is_output(name, value) else value


def _is_output(name: str, value: Any) -> bool:
    return _is_path(value) and _OUTPUT.search(name) is not None


def _is_path(value: Any) -> bool:
    return isinstance(value, os.PathLike) or (isinstance(value, str) and bool({*"./"} & {*value}))


def _has_plain_attribute(owner: Any, name: str) -> bool:
    is_library = isinstance(owner, types.ModuleType) and _is_library(owner.__name__)
    return not is_library and not isinstance(owner, type) and name in getattr(owner, "__dict__", ())


def _is_folder(value: Any) -> bool:
    is_absolute = isinstance(value, str | os.PathLike) and Path(value).is_absolute()
    return is_absolute and os.path.isdir(value)  # noqa: PTH112 (pathlib's raises for a long text)


def _is_library(module: str) -> bool:
    """Whether the module of this name is maqac's, Python's or an installed package's."""
    package = str(module).partition(".")[0]
    if package in _OURS or package in sys.builtin_module_names:
        return True
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module != "__main__" and (file.startswith(_LIBRARIES) or "site-packages" in file)
