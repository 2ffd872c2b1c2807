"""What keeps a user's subclass of a learner, a trainer or a policy apart from its parent."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import flax.struct


class Node(flax.struct.PyTreeNode):
    """A pytree whose class is part of its structure.

    JAX takes two dataclasses with the same fields for equal in its caches, though their hashes
    differ. So a subclass that adds no field would now and then run its parent's compiled program.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        cls.__annotations__ = {**inspect.get_annotations(cls), "_class": type}
        field = flax.struct.field(pytree_node=False, default=cls, kw_only=True, repr=False)
        cls._class = field  # type: ignore[attr-defined]
        super().__init_subclass__(**options)  # type: ignore[no-untyped-call]
        # JAX has registered the field. To `vars`, `asdict` and `replace`, there is none.
        del cls.__dataclass_fields__["_class"]
        cls._class = property(type, lambda self, value: None)  # type: ignore[attr-defined]


def hook(learner: Any, name: str) -> Callable[..., Any]:
    """The learner's method `name`, passing over a subclass that means something else by the name.

    That is a field, such as a number called `learning_rate`, or a helper with other arguments.
    """
    owners = [kind for kind in type(learner).__mro__ if name in vars(kind)]
    ours = next(kind for kind in owners if kind.__module__.startswith("maqac."))
    original: Callable[..., Any] = vars(ours)[name].__get__(learner)
    parameters = inspect.signature(original).parameters
    keywords = dict.fromkeys(n for n, p in parameters.items() if p.kind is p.KEYWORD_ONLY)
    for kind in owners[: owners.index(ours)]:
        if name in inspect.get_annotations(kind) or not callable(vars(kind)[name]):
            problem = f"maqac does not read {kind.__name__}.{name}, as it is a field and no method"
            warnings.warn(problem, stacklevel=1)
            continue
        method: Callable[..., Any] = vars(kind)[name].__get__(learner)
        try:
            inspect.signature(method).bind(*range(len(parameters) - len(keywords)), **keywords)
        except TypeError:
            problem = f"maqac does not call {kind.__name__}.{name}, as it cannot take"
            warnings.warn(f"{problem} {', '.join(parameters)}", stacklevel=1)
        else:
            return method
    return original
