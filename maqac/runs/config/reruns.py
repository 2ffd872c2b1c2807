"""Plan a run from a saved `config.json`: to run it again, or to resume it."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from maqac import settings
from maqac.algorithms import ALGORITHMS, Algorithm
from maqac.runs import sources
from maqac.runs.config import reading as config
from maqac.runs.config.description import describe
from maqac.runs.plan import Plan, make_plan
from maqac.runs.storage.checkpoint_notes import Position
from maqac.training import presets
from maqac.training.trainer import Trainer, steps_per_iteration
from maqac_envs.validation import require_known
from maqac_rollout import views

_LIMITS = ("steps", "minutes")
_SOURCES = ("data", "init")
_OPTIONS = (
    *_LIMITS,
    *_SOURCES,
    *("seed", "seeds", "sweep", "eval_every", "eval_episodes", "checkpoint_every", "tensorboard"),
    *("preset", "deterministic"),
)
# What the machine was, and not what the experiment is.
_CIRCUMSTANCES = ("format_version", "device", "devices", "versions")
_KEYS = {
    "": (*_OPTIONS, *_CIRCUMSTANCES, "env", "algorithm", "trainer", "views"),
    "env": ("id", "options", "spec", "agent_state", "global_state"),
    "algorithm": ("name", "settings", "model", "given_initial_params"),
    "trainer": tuple(settings.declared(Trainer)),
}


def arguments_in(path: Path, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `make_plan` that `path` describes, overruled by those `given`."""
    path = path / config.FILENAME if path.is_dir() else path
    if not path.is_file():
        raise ValueError(f"{path} does not exist; give a run's {config.FILENAME}")
    stored, given = config.read_stored(path), _without_auto(given)
    with config.parsing(path):
        if given.get("preset", stored["preset"]) != stored["preset"]:
            _forget_preset(stored)
    arguments = _arguments(path, stored, given, is_fresh=True)
    if "sweep" not in given and isinstance(sweep := arguments["sweep"], dict):
        arguments["sweep"] = {k: v for k, v in sweep.items() if k not in given["overrides"]}
    return {name: value for name, value in arguments.items() if value is not None}


def _without_auto(given: dict[str, Any]) -> dict[str, Any]:
    """The preset "auto" was decided when the saved run began."""
    return {name: x for name, x in given.items() if name != "preset" or x != "auto"}


def _forget_preset(stored: dict[str, Any]) -> None:
    """Leave to another preset what the run's own decided."""
    stored["eval_every"] = stored["checkpoint_every"] = None
    for part in (stored["trainer"], stored["algorithm"]["settings"]):
        for name in presets.SETTINGS:
            part.pop(name, None)


def resumed(run_dir: Path, position: Position | None, given: dict[str, Any]) -> Plan:
    """The run's own plan, with any new limit in `given`; ValueError for any other change."""
    path = run_dir / config.FILENAME
    stored, given = config.read_stored(path), _without_auto(given)
    arguments = _arguments(path, stored, given, is_fresh=position is None)
    origins = {name: sources.where(given.get(name)) or stored[name] for name in _SOURCES}
    plan = make_plan(**arguments, usual_devices=stored["devices"])
    plan = dataclasses.replace(plan, data=origins["data"], init=origins["init"])
    old, new = (dict(_settings(x)) for x in (stored, json.loads(describe(plan))))
    for name in sorted(old, key=lambda name: name != ("preset",)):  # others follow from it
        if name in new and old[name] != new[name]:
            raise ValueError(
                f"cannot resume {run_dir} with {name[-1]} {json.dumps(new[name])}: the run has "
                f"{json.dumps(old[name])}, and only steps and minutes may change"
            )
    if position is not None and position.reached != [plan.steps, plan.minutes]:
        _require_ahead(plan, position, stored)
    return plan


def _require_ahead(plan: Plan, position: Position, stored: dict[str, Any]) -> None:
    """A changed limit must lie ahead of the run."""
    passed = {
        "steps": position.steps - steps_per_iteration(plan.trainer),
        "minutes": position.wall_time / 60,
    }
    for name, done in passed.items():
        if (limit := getattr(plan, name)) not in (None, stored[name]) and limit <= done:
            raise ValueError(
                f"{name} is the total for the whole run, which has made {position.steps:,} steps "
                f"in {position.wall_time / 60:.1f} minutes; give more than that"
            )


def _arguments(
    path: Path, stored: dict[str, Any], given: dict[str, Any], *, is_fresh: bool
) -> dict[str, Any]:
    """Unless it `is_fresh`, the run has a checkpoint, which holds whatever it started from."""
    with config.parsing(path):
        unknown = [
            (key, known)
            for part, known in _KEYS.items()
            for key in (stored[part] if part else stored)
            if key not in known
        ]
        options = {name: stored[name] for name in _OPTIONS}
        env, algorithm = ({k: stored[p][k] for k in _KEYS[p]} for p in ("env", "algorithm"))
        env_options, learner = dict(env["options"]), dict(algorithm["settings"])
        own, inputs = dict(stored["trainer"]), stored["views"]
        model = config.parse_model(algorithm["model"])
    for key, known in unknown:
        require_known(f"key in {path}:", key, known)

    overrides, arguments = given["overrides"], options | given
    if any(name in given for name in _LIMITS):
        arguments |= {name: given.get(name) for name in _LIMITS}
    if arguments.setdefault("env", env["id"]) is None:
        raise _not_stored(path, "an env")
    if arguments["env"] == env["id"]:
        arguments.setdefault("engine", env_options.get("engine", "auto"))
        env_options.pop("engine", None)
        arguments["env_options"] = env_options | given.get("env_options", {})

    if (chosen := arguments.setdefault("algorithm", algorithm["name"])) is None:
        raise _not_stored(path, "an algorithm")
    if not isinstance(chosen, Algorithm):
        require_known("algorithm", chosen, ALGORITHMS)
        if chosen == algorithm["name"]:  # another learner has defaults of its own
            own |= learner | ({"model": model} if model is not None else {})
            if algorithm["model"] and model is None and "model" not in overrides:
                raise _not_stored(path, "a model")
            if is_fresh and algorithm["given_initial_params"] and "initial_params" not in overrides:
                raise _not_stored(path, "initial_params")
    if "views" in overrides:
        own.pop("history", None)
    elif inputs is not None and own.get("history") == 1 and "history" not in overrides:
        own["views"] = views.from_json(inputs)

    needs_data = (
        (ALGORITHMS[chosen]() if isinstance(chosen, str) else chosen).experience().needs_data
    )
    if "initial_policy" in overrides:
        arguments["init"] = given.get("init")
    for name in _SOURCES:
        if not is_fresh and not (needs_data and name == "data"):
            arguments[name] = None
        elif isinstance(arguments[name], str) and arguments[name] == config.FROM_PYTHON:
            raise _not_stored(path, name)
    return arguments | {"overrides": own | overrides}


def _not_stored(path: Path, what: str) -> ValueError:
    return ValueError(
        f"{path} is of a run with {what} of your own, which it cannot hold; pass that to "
        "maqac.train again"
    )


def _settings(stored: dict[str, Any], within: tuple[str, ...] = ()) -> Iterator[Any]:
    """Each setting's path and value."""
    ignored = (*_CIRCUMSTANCES, *_LIMITS, *config.BUFFER_SIZES, "given_initial_params")
    for name, value in stored.items():
        if name in ("env", "options", "algorithm", "settings", "trainer"):
            yield from _settings(value, (*within, name))
        elif name not in ignored:
            label = within[0] if name in ("id", "name") else name
            yield (*within, label), value
