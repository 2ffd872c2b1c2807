"""What keeps a user's subclass of a learner, a trainer or a policy apart from its parent."""

import difflib
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

import flax.struct

# The methods that one built-in learner or another offers for overriding.
_SEAMS = {
    *("optimizer", "learning_rate", "make_model", "critic_view", "mix", "epsilon", "next_value"),
    *("actor_loss", "actor_loss_on_batch", "critic_loss", "advantages", "returns", "run_epochs"),
    *("reward", "discriminator_loss"),
}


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


def require_overrides(learner: Node) -> None:
    """Raise ValueError for an override that cannot be called, or that nothing would call."""
    kind = type(learner)
    ours = next(x for x in kind.__mro__ if x.__module__.startswith("maqac."))
    own = {name: x for parent in kind.__mro__ for name, x in vars(parent).items()}
    own = {name: x for name, x in own.items() if name[0] != "_" and not hasattr(ours, name)}
    for name, original in inspect.getmembers(ours, inspect.isfunction):
        method = getattr(learner, name)
        if name.startswith(("_", "replace")) or getattr(method, "__func__", None) is original:
            continue
        if not callable(method) or name in kind.__dataclass_fields__:
            raise ValueError(
                f"{kind.__name__}.{name} is a field that hides the method {ours.__name__}.{name}; "
                "rename it, and override the method to use it"
            )
        parameters = list(inspect.signature(original).parameters.values())[1:]
        keywords = {p.name: None for p in parameters if p.kind is p.KEYWORD_ONLY}
        try:
            inspect.signature(method).bind(
                *parameters[: len(parameters) - len(keywords)], **keywords
            )
        except TypeError:
            listed = ", ".join(p.name for p in parameters) or "no arguments"
            raise ValueError(f"{kind.__name__}.{name} must take {listed}") from None
    methods = {name for name, x in own.items() if inspect.isfunction(x)}
    strays = sorted(methods.difference(_names_used_by(kind, ours)))
    untouched = [x for x in _SEAMS if getattr(kind, x, None) is getattr(ours, x, False)]
    for name in strays if kind.update is ours.update else ():  # type: ignore[attr-defined]
        if name in _SEAMS:
            raise ValueError(f"{kind.__name__}.{name} is never called: {ours.__name__} has none")
        if meant := difflib.get_close_matches(name, untouched, cutoff=0.85):
            raise ValueError(f"{kind.__name__}.{name} is never called: did you mean {meant[0]}?")


def _names_used_by(kind: type, ours: type) -> Iterator[str]:
    """Those in the code that `kind` adds to `ours`, its inner functions included."""
    added = (vars(x).values() for x in kind.__mro__ if x not in ours.__mro__)
    codes = [x.__code__ for values in added for x in values if inspect.isfunction(x)]
    for code in codes:
        codes += [x for x in code.co_consts if isinstance(x, CodeType)]
        yield from code.co_names
