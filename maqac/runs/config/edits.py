"""Refuse, by its name, an edit to `config.json` that can have no effect."""

import json
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from maqac.defaults.tuned import refused_settings
from maqac.runs.config import checksums
from maqac.runs.config.checksums import ABSENT, ENV, MACHINE, SETTING, at
from maqac.runs.config.description import describe
from maqac.runs.config.env import StoredEnv
from maqac.runs.config.reading import FILENAME, in_present_format, parsing, read_stored
from maqac.runs.plan import Plan
from maqac_envs import TimeLimit, records

# The limits, what is watched and saved, and where files and the user's code have moved to.
_FREE_ON_RESUME = (
    *("steps", "minutes", "eval_every", "eval_episodes", "checkpoint_every", "tensorboard"),
    *("held_out", "devices", "checksums", "env.source", "algorithm.source"),
)
_SHORTER = "for shorter episodes, put it back and add this to env.wrappers: " + json.dumps(
    {"source": records.source_of(TimeLimit), "options": {"max_steps": 20}}
)


def require_effect(path: Path, plan: Plan, given: Collection[str]) -> None:
    """Refuse an edit to `path` that `plan`, made from it and the arguments `given`, ignores."""
    stored, planned = read_stored(path), json.loads(describe(plan))

    def refuse_difference(name: str, reason: str) -> None:
        for leaf, theirs, ours in _differences(at(stored, name), at(planned, name), name):
            if theirs is not ABSENT or name == "views":  # other fields may be left out
                hint = f"; {_SHORTER}" if leaf == "env.spec.max_steps" else ""
                raise ValueError(
                    f"{path} has {leaf} {_text(theirs)}, but the run would have {_text(ours)}: "
                    f"{reason}{hint}"
                )

    is_edited = checksums.is_edited(path)
    edited = {name for name in is_edited if is_edited[name]}
    is_same_env = not {"env", "env_options"} & {*given} and all(
        at(stored, name) == at(planned, name) for name in ("env.agent_state", "env.global_state")
    )
    if "env.spec" not in is_edited and is_same_env:  # an older format
        # It has no checksums, so the edit may as well have been to the id, options or wrappers.
        specs = at(stored, "env.spec"), at(planned, "env.spec")
        for leaf, theirs, ours in _differences(*specs, "env.spec"):
            message = f"{path} has {leaf} {_text(theirs)}, and the run uses {_text(ours)}"
            warnings.warn(f"{message}, as its id, options and wrappers give", stacklevel=1)
    for name in sorted(edited & {*ENV}):
        refuse_difference(name, "it only records what the env's id, options and wrappers give")
    for name in sorted(edited & {*MACHINE}):
        refuse_difference(name, "it only records where the run was made")
    has_own_views = is_edited.get("views", bool(is_edited)) and stored["views"] is not None
    if has_own_views and at(stored, "trainer.history") not in (1, ABSENT):
        refuse_difference("views", "they follow from trainer.history, unless that is 1")
    for name in planned["sweep"]:
        if SETTING + name in edited:
            raise ValueError(f"{path} has a new {SETTING}{name}, which sweep.{name} overrules")
    for part, key in [("env", "id"), ("algorithm", "name")]:
        is_built_in = planned[part]["source"] is None and planned[part][key] == stored[part][key]
        if is_built_in and part not in given:
            refuse_difference(f"{part}.source", f"a built-in {part} has none")
    for name in sorted(refused_settings(plan.trainer.algorithm)):
        if "algorithm" not in given:
            refuse_difference(f"trainer.{name}", "an on-policy learner has no use for it")


def require_as_trained(run_dir: Path, trained: dict[str, Any]) -> None:
    """Refuse a change since the checkpoint that was made with the config `trained`."""
    stored = read_stored(path := run_dir / FILENAME)
    with parsing(path):
        options = (*StoredEnv.parse(stored["env"]).changeable, "recordings")
    free = [*_FREE_ON_RESUME, *(f"env.options.{name}" for name in options)]
    free += ["data"] if stored.get("data") and trained.get("data") else []
    for name, now, then in _differences(stored, in_present_format(trained)):
        if not any(f"{name}.".startswith(f"{part}.") for part in free):
            raise ValueError(
                f"cannot resume {run_dir}: its {FILENAME} has {name} {_text(now)}, and its "
                f"checkpoint was trained with {_text(then)}; put that back, or start a new run "
                "from the file with config"
            )


def _differences(one: Any, other: Any, name: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The dotted name and both values of each leaf in which two configs differ."""
    if isinstance(one, dict) and isinstance(other, dict):
        for key in one | other:
            inner = f"{name}.{key}" if name else key
            yield from _differences(one.get(key, ABSENT), other.get(key, ABSENT), inner)
    elif one != other:
        yield name, one, other


def _text(value: Any) -> str:
    return "none" if value is ABSENT else json.dumps(value)
