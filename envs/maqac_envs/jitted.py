"""A jitted method that lets its owner be copied and pickled."""

from collections.abc import Callable
from typing import Any

import jax


class Jitted:
    """`jax.jit(method)`. A copy is bound to the owner's copy, and compiles anew."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method, self._jitted = method, jax.jit(method)

    def __call__(self, *arguments: Any) -> Any:
        return self._jitted(*arguments)

    def __getstate__(self) -> dict[str, Any]:
        return {"method": self._method}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._method, self._jitted = state["method"], jax.jit(state["method"])
