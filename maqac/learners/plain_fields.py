"""Turn the plain dataclass fields of a user's learner into settings."""

import ast
import contextlib
import copy
import dataclasses
import inspect
import numbers
import re
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from maqac import settings
from maqac.learners.subclassing import Node
from maqac_envs.validation import INT32_MAX, require_integer, require_known

_KINDS = (float, int, bool, str)
_TRACEABLE = (numbers.Number, np.generic, np.ndarray, jax.Array)
_ANY_NUMBER = settings.Range("a number", lambda x: x == x)
_NOT_A_FIELD = re.compile("ClassVar|InitVar|KW_ONLY")
_RECORDED_APART = ("model", "initial_params")


def declare(learner: type) -> None:
    """Give each field that the class `learner` adds a declaration, before it becomes a dataclass.

    A number stays a pytree leaf. What JAX cannot trace, such as text or a function, becomes static.
    """
    _adopt_mixins(learner)
    bases = filter(dataclasses.is_dataclass, reversed(learner.__bases__))
    parents = {name: field for base in bases for name, field in settings.declared(base).items()}
    for name, annotation in inspect.get_annotations(learner).items():
        if _NOT_A_FIELD.search(str(annotation)):
            continue
        given = getattr(learner, name, dataclasses.MISSING)
        field: Any = given
        if not isinstance(given, dataclasses.Field):
            field = dataclasses.field(default=given)
        if "check" in field.metadata or not field.init:
            continue
        metadata = _declaration(annotation, field)
        if name in parents and field is not given:  # another default for an inherited setting
            metadata = dict(parents[name].metadata)
        elif name in _RECORDED_APART and metadata["kind"] is None:
            metadata = {"pytree_node": metadata["pytree_node"]}
        metadata |= {**field.metadata, "pytree_node": metadata["pytree_node"]}
        field.metadata = types.MappingProxyType(metadata)
        if metadata.get("kind") is float and type(field.default) is int:
            field.default = float(field.default)
        setattr(learner, name, field)


def others(learner: Any) -> list[str]:
    """The settings that were declared with `maqac.settings`, here or in a parent class."""
    declared = settings.declared(learner)
    return [name for name, field in declared.items() if "plain" not in field.metadata]


def built_in(learner: Any) -> list[str]:
    """The settings that a class of maqac's gave their meaning. A user's may share their names."""
    classes = (learner if isinstance(learner, type) else type(learner)).__mro__
    ours = [x for x in classes if x.__module__.startswith("maqac.learners.")]
    return list(settings.declared(ours[0]))


def _adopt_mixins(learner: type) -> None:
    """Make the fields of a parent that is no learner the class's own, so that they are declared."""
    own = inspect.get_annotations(learner)
    for base in learner.__bases__:
        if dataclasses.is_dataclass(base) and not issubclass(base, Node):
            for field in (x for x in dataclasses.fields(base) if x.name not in own):
                own[field.name] = field.type
                setattr(learner, field.name, copy.copy(field))
    learner.__annotations__ = own


@contextlib.contextmanager
def explaining_tracers() -> Iterator[None]:
    """Add the likeliest cure to JAX's complaint that a traced value was used as Python's."""
    try:
        yield
    except TypeError as error:
        if isinstance(error, jax.errors.JAXTypeError) or "concrete values" in str(error):
            error.add_note(
                "A learner's plain int and bool fields are traced. To use one in an `if`, a "
                "`range` or a shape, declare it with maqac.settings.count or maqac.settings.switch."
            )
        raise


def _declaration(annotation: Any, field: dataclasses.Field[Any]) -> dict[str, Any]:
    factory, choices = field.default_factory, _choices(annotation)
    default = field.default if factory is dataclasses.MISSING else factory()
    kind = type(choices[0]) if choices else _kind(annotation, default)
    leaves = [] if default is dataclasses.MISSING else jax.tree.leaves(default)
    is_traceable = kind is not str and all(isinstance(leaf, _TRACEABLE) for leaf in leaves)
    is_traceable &= "Callable" not in str(annotation)
    is_leaf = is_traceable and field.metadata.get("pytree_node", True)
    return {
        "check": _check(choices, kind, is_leaf=is_leaf),
        "help": "",
        "kind": kind if kind in _KINDS else None,
        "plain": True,
        "pytree_node": is_leaf,
    }


def _choices(annotation: Any) -> tuple[Any, ...]:
    if typing.get_origin(annotation) is typing.Literal:
        return typing.get_args(annotation)
    texts = re.fullmatch(r"(?:\w+\.)?Literal\[(['\"].*['\"])\]", str(annotation))
    return tuple(ast.literal_eval(f"[{texts[1]}]")) if texts else ()


def _kind(annotation: Any, default: Any) -> type | None:
    """Read from the annotation's text, which `from __future__ import annotations` leaves alone."""
    text = annotation.__name__ if annotation in _KINDS else str(annotation)
    options = re.sub(r"^(typing\.)?(Optional|Union)\[(.*)\]$", r"\3", text)
    names = re.split(r"\s*[|,]\s*", re.sub(r"\[.*\]", "", options))
    named = [kind for kind in _KINDS if kind.__name__ in names]
    return named[0] if named else type(default) if type(default) in _KINDS else None


def _check(
    choices: tuple[Any, ...], kind: type | None, *, is_leaf: bool
) -> Callable[[str, Any], None]:
    """Python does not enforce an annotation, so this refuses only what cannot work."""

    def check(name: str, value: Any) -> None:
        if choices and all(isinstance(choice, str) for choice in choices):
            require_known(name, value, choices)
        elif is_leaf and isinstance(value, str):
            raise ValueError(f"{name} is traced, so it must be a number, not {value!r}")
        elif is_leaf and type(value) is int and kind is not float:
            require_integer(name, value, minimum=-INT32_MAX)
        elif type(value) in (int, float):
            settings.require_real(name, value, _ANY_NUMBER)

    return check
