"""Learners by name: the built-in ones, a user's, and those of installed packages."""

import dataclasses
import inspect
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

from maqac import settings
from maqac.learners import ALGORITHMS, Algorithm
from maqac.training.trainer import Trainer
from maqac_envs import plugins
from maqac_envs.records import short_name, source_of

Resolved: TypeAlias = type[Algorithm] | Algorithm
Learner: TypeAlias = str | Resolved
"""A name, "module:attr", a class or an instance."""

_REGISTERED: dict[str, type[Algorithm]] = {}


def register(name: str, cls: type[Algorithm]) -> None:
    """Give a learner of your own a name, for `maqac.train`, `--algo`, run folders and reports."""
    _require_learner("cls", cls)
    plugins.add(_REGISTERED, name, cls, built_in=ALGORITHMS)


def named(name: str | None = None) -> dict[str, type[Algorithm]]:
    """Every learner with a name. Installed packages load unless `name` is known without them."""
    known = ALGORITHMS | _REGISTERED
    return known if name in known else _with(plugins.installed())


def resolve(learner: Learner) -> Resolved:
    """The class or the instance that the user means. "module:attr" is imported."""
    if isinstance(learner, Algorithm):
        return learner
    found: Any = learner
    if plugins.is_import_path(learner):
        found = plugins.imported(str(learner))
        if callable(found) and not isinstance(found, type | Algorithm):
            found = _called(str(learner), found)
    elif isinstance(learner, str):
        if learner not in ALGORITHMS | _REGISTERED:
            installed = plugins.installed()
            installed.require_known("algorithm", learner, _with(installed))
        found = named(learner)[learner]
    kind = type(found) if isinstance(found, Algorithm) else found
    _require_learner(learner if isinstance(learner, str) else "algorithm", kind)
    resolved: Resolved = found
    return resolved


def class_of(learner: Resolved) -> type[Algorithm]:
    return learner if isinstance(learner, type) else type(learner)


def name_of(kind: type[Algorithm]) -> str | None:
    """The first name that `kind` has, if any."""
    known = ALGORITHMS | _REGISTERED
    known = known if kind in known.values() else named()
    return next((name for name, other in known.items() if other is kind), None)


def label(kind: type[Algorithm]) -> str:
    """What the user calls `kind`."""
    return name_of(kind) or short_name(source_of(kind))


def required(learner: Resolved) -> list[str]:
    """The fields that have no value yet."""
    parameters = inspect.signature(learner).parameters if isinstance(learner, type) else {}
    return [name for name, parameter in parameters.items() if parameter.default is parameter.empty]


def default(learner: Resolved, name: str) -> Any:
    """What the field `name` is unless it is given; None if it has no such value."""
    field = {field.name: field for field in dataclasses.fields(learner)}.get(name)
    if field is None or not isinstance(learner, type):
        return getattr(learner, name, None)
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return None if field.default is dataclasses.MISSING else field.default


def inherited(learner: Resolved) -> list[str]:
    """The fields that it has from a built-in learner. Its own may mean anything."""
    built_in = {field for known in ALGORITHMS.values() for field in dataclasses.fields(known)}
    return [field.name for field in dataclasses.fields(learner) if field in built_in]


def build(learner: Resolved, values: Mapping[str, Any]) -> Algorithm:
    """`learner` with those of the `values` that are its fields."""
    own = {f.name: values[f.name] for f in dataclasses.fields(learner) if f.name in values}
    for name in required(learner):
        if name not in own:
            raise ValueError(
                f"{class_of(learner).__name__} has no default for {name}; give it, as in "
                f"--{name.replace('_', '-')} VALUE"
            )
    return learner(**own) if isinstance(learner, type) else learner.replace(**own)


def _with(installed: plugins.Installed) -> dict[str, type[Algorithm]]:
    offered = {
        name: kind
        for name, kind in installed.named.items()
        if isinstance(kind, type) and issubclass(kind, Algorithm) and name not in ALGORITHMS
    }
    return ALGORITHMS | offered | _REGISTERED


def _called(path: str, factory: Any) -> Any:
    try:
        inspect.signature(factory).bind()
    except TypeError as error:
        raise ValueError(f"{path} must take no arguments ({error}); name the class") from None
    return factory()


def _require_learner(what: str, kind: Any) -> None:
    if not isinstance(kind, type) or not issubclass(kind, Algorithm):
        raise ValueError(f"{what} must be a subclass of maqac.Algorithm, not {kind!r}")
    if inspect.isabstract(kind):
        raise ValueError(f"{kind.__name__} lacks {', '.join(sorted(kind.__abstractmethods__))}")
    require_unlike(kind, [field.name for field in dataclasses.fields(Trainer)], "the trainer")


def require_unlike(kind: type[Algorithm], names: Collection[str], owner: str) -> None:
    """Refuse a field with one of the `names`, since all of them are keywords of `maqac.train`."""
    for name in sorted(settings.declared(kind).keys() & names):
        raise ValueError(
            f"{kind.__name__} has a field {name}, which is an option of {owner}; rename it"
        )


def is_ours(learner: Algorithm, method: str) -> bool:
    """Whether `learner` has this method from a built-in class."""
    return getattr(getattr(type(learner), method, None), "__module__", "").startswith("maqac.")
