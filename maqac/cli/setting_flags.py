"""A flag for each setting of the trainer and of the learners, a user's among them."""

import argparse
import dataclasses
from collections.abc import Mapping
from typing import Any

from maqac import registry, settings
from maqac.algorithms import ALGORITHMS
from maqac.cli.values import integer, json_or_text
from maqac.runs.config.reading import FILENAME, read_learner
from maqac.training.trainer import Trainer
from maqac_envs import records
from maqac_envs.files import user_path

_TUNED = "A task's tuned values replace these defaults."


def add_flags(parser: argparse.ArgumentParser, learner: registry.Resolved | None) -> None:
    """With a `learner`, the help shows its settings alone, and the others' are there to refuse."""
    _add_group(parser, "trainer settings", {"trainer": Trainer})
    if learner is None:
        _add_group(parser, "algorithm settings", ALGORITHMS)
        return
    name = registry.label(registry.class_of(learner))
    _add_group(parser, f"settings of {name}", {name: learner})
    others = {k: f for kind in ALGORITHMS.values() for k, f in settings.declared(kind).items()}
    for key in others.keys() - settings.declared(learner).keys():
        _add_flag(parser, others[key], argparse.SUPPRESS)


def chosen_learner(
    algo: str | None, config: str | None, resumed: str | None
) -> registry.Resolved | None:
    """The learner that `--algo` names, or else that of the saved run that the command reads."""
    if algo is not None:
        return registry.resolve(algo)
    for given in filter(None, (config, resumed)):
        path = user_path(given)
        path = path / FILENAME if path.is_dir() else path
        if path.is_file():
            return read_learner(path).require_class(str(path))
    return None


def _add_group(parser: argparse.ArgumentParser, title: str, owners: Mapping[str, Any]) -> None:
    group = parser.add_argument_group(title, _TUNED)
    declared = {key: settings.declared(owner) for key, owner in owners.items()}
    for name, field in {k: v for fields in declared.values() for k, v in fields.items()}.items():
        users: dict[str, list[str]] = {}  # by their default
        for key, fields in declared.items():
            if name in fields:
                users.setdefault(_default(owners[key], name), []).append(key)
        shown = "; ".join(
            value if len(keys) == len(owners) else f"{value} for {', '.join(keys)}"
            for value, keys in users.items()
        )
        is_required = any(name in registry.required(owners[key]) for key in owners)
        help = f"{field.metadata['help']} ({'required' if is_required else f'default: {shown}'})"
        _add_flag(group, field, help.strip().replace("%", "%%"))


def _default(owner: Any, name: str) -> str:
    value = records.to_json(registry.default(owner, name))
    return str(value).replace(f"{records.FROM_PYTHON} ", "")


def _add_flag(group: Any, field: dataclasses.Field[Any], help: str) -> None:
    def structured(text: str) -> Any:
        return records.from_json(json_or_text(text), default)

    kinds: dict[type | None, dict[str, Any]] = {
        bool: {"action": argparse.BooleanOptionalAction},
        int: {"type": integer, "metavar": "N"},
        float: {"type": float, "metavar": "X"},
        str: {"metavar": "NAME"},
        None: {"type": structured, "metavar": "JSON"},
    }
    default = None if field.default is dataclasses.MISSING else field.default
    if field.metadata["kind"] is None and not records.is_whole(records.to_json(default)):
        return  # code or an array, which no flag can give
    try:
        group.add_argument(
            f"--{field.name.replace('_', '-')}",
            dest=field.name,
            default=argparse.SUPPRESS,  # so that only the flags given become overrides
            help=help,
            **kinds[field.metadata["kind"]],
        )
    except argparse.ArgumentError as error:
        raise ValueError(f"the field {field.name} cannot have a flag: {error}") from error
