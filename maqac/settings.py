"""Hyperparameters declared once: default, allowed range and help text.

Validation, command-line flags and `config.json` all read these declarations.
"""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

import flax.struct
import jax
import numpy as np

from maqac_envs.validation import INT32_MAX, require_integer, require_known

__all__ = [
    "FRACTION",
    "NON_NEGATIVE",
    "POSITIVE",
    "UNIT",
    "Range",
    "choice",
    "count",
    "declared",
    "inherited",
    "real",
    "switch",
    "validate",
    "values",
]

_FLOAT32_MAX = np.float64(np.finfo(np.float32).max)


@dataclasses.dataclass(frozen=True)
class Range:
    """The values that a float setting may take."""

    text: str
    holds: Callable[[Any], Any]


POSITIVE = Range("above 0", lambda x: (x > 0) & (x < math.inf))
NON_NEGATIVE = Range("at least 0", lambda x: (x >= 0) & (x < math.inf))
UNIT = Range("between 0 and 1", lambda x: (x >= 0) & (x <= 1))
FRACTION = Range("above 0 and at most 1", lambda x: (x > 0) & (x <= 1))


def real(default: float, allowed: Range, help: str) -> Any:
    """A float setting. It is a pytree leaf, so changing or vmapping it needs no new trace."""

    def check(name: str, value: Any) -> None:
        require_real(name, value, allowed)

    metadata = {"check": check, "help": help, "kind": float}
    return flax.struct.field(default=float(default), metadata=metadata)


def count(default: int, help: str, *, minimum: int = 1, maximum: int = INT32_MAX) -> Any:
    """A static integer setting."""
    check = functools.partial(require_integer, minimum=minimum, maximum=maximum)
    return _static(default, help, check)


def choice(choices: tuple[str, ...], help: str) -> Any:
    """A static setting that is one of `choices`, by default the first."""
    return _static(choices[0], help, lambda name, x: require_known(name, x, choices))


def switch(default: bool, help: str) -> Any:
    """A static on/off setting."""
    return _static(default, help, require_switch)


def inherited(parent: type, name: str, *, default: Any) -> Any:
    """The setting `name` of the class `parent`, with another default."""
    metadata = dict(declared(parent)[name].metadata)
    return flax.struct.field(metadata.pop("pytree_node"), default=default, metadata=metadata)


def _static(default: Any, help: str, check: Callable[[str, Any], None]) -> Any:
    metadata = {"check": check, "help": help, "kind": type(default)}
    return flax.struct.field(pytree_node=False, default=default, metadata=metadata)


def require_switch(name: str, value: Any) -> None:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be True or False, not {value!r}")


def require_real(name: str, value: Any, allowed: Range, *, single: bool = False) -> None:
    """Refuse a number, or an array of them, outside `allowed`. A traced value cannot be read."""
    if isinstance(value, jax.core.Tracer):
        return
    is_number = isinstance(value, numbers.Real | np.ndarray | jax.Array)
    if isinstance(value, bool) or not is_number or (single and np.ndim(value)):
        raise ValueError(f"{name} must be a number, not {value!r:.200}")
    if not np.all(allowed.holds(np.asarray(value))):
        raise ValueError(f"{name} must be {allowed.text}, not {value}")
    if np.any(((size := abs(np.asarray(value))) > _FLOAT32_MAX) & (size < math.inf)):
        raise ValueError(f"{name} must be at most {_FLOAT32_MAX:.1e} in size, not {value}")


def declared(owner: Any) -> dict[str, dataclasses.Field[Any]]:
    """The settings of a class or an instance, by name. A learner's plain fields are among them."""
    return {field.name: field for field in dataclasses.fields(owner) if "check" in field.metadata}


def values(owner: Any) -> dict[str, Any]:
    """The settings of an instance, with their values."""
    return {name: getattr(owner, name) for name in declared(owner)}


def validate(owner: Any) -> None:
    """Raise ValueError for the first setting of `owner` that is out of range.

    Entry points call this. `__post_init__` cannot, as JAX rebuilds pytrees around placeholders.
    """
    for name, field in declared(owner).items():
        field.metadata["check"](name, getattr(owner, name))
