"""Pickle JaxMARL's SMAX, for copies in memory only.

Its scripted enemy is a closure, which takes cloudpickle. It also forwards unknown attributes to an
inner env, so looking for `__setstate__` on a copy that has none yet would never end.
"""

import io
from typing import Any

import cloudpickle


def dumps(state: dict[str, Any], env: Any) -> bytes:
    """`state`, which refers to `env`, for `pickle.loads`."""

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]  # cloudpickle is untyped
        def reducer_override(self, x: Any) -> Any:
            if x is env:
                return _blank, (type(x),), vars(x), None, None, _fill
            return super().reducer_override(x)

    Pickler(file := io.BytesIO()).dump(state)
    return file.getvalue()


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _fill(env: Any, attributes: dict[str, Any]) -> None:
    vars(env).update(attributes)
