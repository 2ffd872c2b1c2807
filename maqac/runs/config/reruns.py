"""Plan a run from a saved `config.json`: to run it again, or to resume it."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from maqac import settings
from maqac.defaults import presets
from maqac.defaults.tuned import refused_settings
from maqac.learners import Algorithm, registry
from maqac.runs import sources
from maqac.runs.cells import swept_defaults
from maqac.runs.config import checksums, edits, numbers
from maqac.runs.config import reading as config
from maqac.runs.config.description import describe
from maqac.runs.config.env import BUFFER_SIZES, StoredEnv
from maqac.runs.config.learner import StoredLearner
from maqac.runs.plan import Plan, make_plan
from maqac.runs.storage import checkpoints
from maqac.runs.storage.checkpoint_notes import Position
from maqac.training.trainer import Trainer, steps_per_iteration
from maqac_envs import Env, records
from maqac_envs.adapters import jaxmarl_tasks
from maqac_envs.hosted import tasks as hosted
from maqac_envs.tasks import Task, layers
from maqac_envs.validation import require_known
from maqac_rollout import views
from maqac_rollout.packing import Packed

_LIMITS = ("steps", "minutes")
_SOURCES = ("data", "init")
_OPTIONS = (
    *_LIMITS,
    *_SOURCES,
    *("seed", "seeds", "sweep", "eval_every", "eval_episodes", "checkpoint_every", "tensorboard"),
    *("preset", "deterministic", "held_out"),
)
# What the machine was, and not what the experiment is.
_CIRCUMSTANCES = ("format_version", "device", "devices", "versions", "checksums")
_KEYS = {
    "": (*_OPTIONS, *_CIRCUMSTANCES, "env", "algorithm", "trainer", "views"),
    "env": (
        "id",
        "source",
        "options",
        "wrappers",
        *(x.removeprefix("env.") for x in checksums.ENV),
    ),
    "algorithm": ("name", "source", "settings", "model", "given_initial_params"),
    "trainer": tuple(settings.declared(Trainer)),
}


def _file(path: Path) -> Path:
    path = path / config.FILENAME if path.is_dir() else path
    if not path.is_file():
        raise ValueError(f"{path} does not exist; give a run's {config.FILENAME}")
    return path


def require_honoured(path: Path, plan: Plan, given: dict[str, Any]) -> None:
    """Refuse an edit that `plan`, made from `arguments_in(path, given)`, leaves without effect."""
    edits.require_effect(_file(path), plan, given)


def arguments_in(path: Path, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `make_plan` that `path` describes, overruled by those `given`."""
    path = _file(path)
    stored, given = config.read_stored(path), _resolved(given)
    with config.parsing(path):
        if given.get("preset", stored["preset"]) != stored["preset"]:
            _forget_preset(stored)
    arguments = _arguments(path, stored, given, is_fresh=True)
    if "sweep" not in given and isinstance(sweep := arguments["sweep"], dict):
        arguments["sweep"] = {k: v for k, v in sweep.items() if k not in given["overrides"]}
    return {name: value for name, value in arguments.items() if value is not None}


def _resolved(given: dict[str, Any]) -> dict[str, Any]:
    """The preset "auto" was decided when the saved run began. A name may be an instance's."""
    if "algorithm" in given:
        given = given | {"algorithm": registry.resolve(given["algorithm"])}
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
    stored, given = config.read_stored(path), _resolved(given)
    trained = stored
    if position is not None and position.config is not None:
        edits.require_as_trained(run_dir, trained := position.config)
    elif position is not None:
        seed = min(record["seed"] for record in position.records)
        if stored.get("seed", seed) != seed:
            raise _changed(run_dir, "seed", stored["seed"], seed)
    if "algorithm" in given:
        kind = registry.class_of(registry.resolve(given["algorithm"]))
        if not (learner := config.read_learner(path)).is_of(kind):
            title = registry.name_of(kind) or records.source_of(kind)
            raise _changed(run_dir, "algorithm", title, learner.title)
    arguments = _arguments(path, stored, given, is_fresh=position is None)
    origins = {name: sources.where(given.get(name)) or stored[name] for name in _SOURCES}
    plan = make_plan(**arguments, usual_devices=stored["devices"])
    trainer = plan.trainer if position is None else _with_data_as_saved(plan.trainer, run_dir)
    if isinstance(instance := given.get("algorithm"), Algorithm):
        # The trainer's stored settings must not reach the learner's fields of the same names.
        trainer = trainer.replace(algorithm=registry.build(instance, given["overrides"]))
    plan = dataclasses.replace(plan, trainer=trainer, data=origins["data"], init=origins["init"])
    described = json.loads(describe(plan))
    described["env"] |= _same_env(run_dir, StoredEnv.parse(stored["env"]), plan.trainer.env)
    with config.parsing(path):
        old, new = (dict(_settings(x)) for x in (stored, described))
    if stored["algorithm"].get("source"):  # a field that is newer than the run had no other value
        for name in described["algorithm"]["settings"]:
            usual = registry.default(type(trainer.algorithm), name)
            old.setdefault(("settings", name), records.to_json(usual))
    for name in sorted(old, key=lambda name: name != ("preset",)):  # others follow from it
        if name in new and old[name] != new[name]:
            raise _changed(run_dir, name[-1], new[name], old[name])
    if position is not None and position.reached != [plan.steps, plan.minutes]:
        _require_ahead(plan, position, trained)
    edits.require_effect(path, plan, given)
    return plan


def _with_data_as_saved(trainer: Trainer, run_dir: Path) -> Trainer:
    """Runs that began before format 5 hold their dataset with its padding, and go on doing so."""
    if not isinstance(data := trainer.data, Packed):
        return trainer
    names = checkpoints.array_names(checkpoints.latest(run_dir))
    is_packed = any(name.startswith(("replay.states.", "data.states.")) for name in names)
    return trainer if is_packed else trainer.replace(data=data.unpacked(data.rows))


def _same_env(run_dir: Path, stored: StoredEnv, env: Env) -> dict[str, Any]:
    """The options of `env` that correspond to the run's; ValueError if it is another env."""
    new = StoredEnv.of(env)
    # Before format 4, all but `make` left nothing to compare except shapes.
    if stored.title is None and (not new.is_bare_task or new.id in jaxmarl_tasks.IDS):
        return {}
    if isinstance(env, Task) and not stored.is_same_kind(new.id, new.source):
        inner = StoredEnv.of(env.env)  # a factory may return what the run was given as an object
        is_renamed = env.source or isinstance(env.env, Task)  # or a JaxMARL env got an id of ours
        new = inner if is_renamed and stored.is_same_kind(inner.id, inner.source) else new
    if not stored.is_same_kind(new.id, new.source):
        raise _changed(run_dir, "env", new.title, stored.title)
    if hosted.is_name(new.id) and new.source != stored.source:  # a factory may change its env
        raise _changed(run_dir, "env", *(_made(x) for x in (new, stored)))
    if new.wrapping != stored.wrapping:
        raise _changed(run_dir, "the wrappers", new.wrapping, stored.wrapping)
    for name in new.implied if new.id in jaxmarl_tasks.IDS else ():
        if new.implied[name] != stored.implied.get(name):
            raise _changed(run_dir, name, new.implied[name], stored.implied.get(name))
    if stored.source and stored.id and new.id:  # which may take any keyword
        layer = next(layer for layer in layers(env) if isinstance(layer, Task))
        for name in sorted((stored.options.keys() ^ new.options.keys()) - set(BUFFER_SIZES)):
            if name not in layer.defaulted:
                raise _changed(run_dir, name, new.options.get(name), stored.options.get(name))
    return {"options": new.options}


def _made(env: StoredEnv) -> str:
    return f"{env.id}, made {'by its name' if env.source == env.id else 'by a function'}"


def _changed(run_dir: Path, name: str, new: Any, old: Any) -> ValueError:
    return ValueError(
        f"cannot resume {run_dir} with {name} {json.dumps(new)}: the run has {json.dumps(old)}, "
        "and only steps and minutes may change"
    )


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
            (key, known) for part, known in _parts(stored) for key in part if key not in known
        ]
        options = {name: stored[name] for name in _OPTIONS}
        env, algorithm = StoredEnv.parse(stored["env"]), StoredLearner.parse(stored["algorithm"])
        own, inputs = dict(stored["trainer"]), stored["views"]
        inputs = None if inputs is None else views.from_json(inputs)
        for name in _SOURCES:
            config.field(stored, name, str | None, "a folder or null")
        config.field(stored, "devices", int, "an integer")
    for key, known in unknown:
        require_known(f"key in {path}:", key, known)

    is_edited = checksums.is_edited(path)
    if is_edited.get("devices"):  # or else it is what that machine happened to have
        options["devices"] = stored["devices"]
    if is_edited.get("views") is False:  # they follow from a history that may have been edited
        inputs = None
    overrides, arguments = given["overrides"], options | given
    if any(name in given for name in _LIMITS):
        arguments |= {name: given.get(name) for name in _LIMITS}
    if env.is_bare_task and arguments.setdefault("env", env.id) == env.id:
        env_options = dict(env.options)
        arguments.setdefault("engine", env_options.pop("engine", "auto"))
        arguments["env_options"] = env_options | given.get("env_options", {})
    elif not env.is_bare_task and not isinstance(named := given.get("env"), Env):
        engine, env_options = (arguments.pop(key, None) for key in ("engine", "env_options"))
        arguments["env"] = env.make(str(path), named, engine, env_options)

    chosen = given.get("algorithm")
    learner = algorithm.require_class(str(path)) if chosen is None else registry.resolve(chosen)
    arguments["algorithm"] = learner
    # An instance stays as it is, and another learner has defaults of its own.
    if not isinstance(chosen, Algorithm) and algorithm.is_of(registry.class_of(learner)):
        values = algorithm.values(learner, str(path), overrides)
        own |= numbers.as_declared(values, registry.class_of(learner))
        params = overrides.get("initial_params", registry.default(learner, "initial_params"))
        if is_fresh and algorithm.given_initial_params and params is None:
            raise _not_stored(path, "initial_params")
    example = registry.build(learner, swept_defaults(learner, arguments["sweep"]) | own | overrides)
    settings.validate(example)
    own = {name: value for name, value in own.items() if name not in refused_settings(example)}
    if "views" in overrides:
        own.pop("history", None)
    elif inputs is not None and own.get("history") == 1 and "history" not in overrides:
        own["views"] = inputs

    needs_data = example.experience().needs_data
    if "initial_policy" in overrides:
        arguments["init"] = given.get("init")
    for name in _SOURCES:
        if not is_fresh and not (needs_data and name == "data"):
            arguments[name] = None
        elif isinstance(arguments[name], str) and arguments[name] == config.FROM_PYTHON:
            raise _not_stored(path, name)
    return arguments | {"overrides": own | overrides}


def _parts(stored: dict[str, Any]) -> Iterator[tuple[dict[str, Any], tuple[str, ...]]]:
    """Each object in a config, and the keys that it may have."""
    yield from ((stored[part] if part else stored, known) for part, known in _KEYS.items())
    yield from ((wrapper, ("source", "options")) for wrapper in stored["env"].get("wrappers", []))
    yield stored["algorithm"]["model"] or {}, ("name", "options", "description")


def _not_stored(path: Path, what: str) -> ValueError:
    return ValueError(
        f"{path} is of a run with {what} of your own, which it cannot hold; pass that to "
        "maqac.train again"
    )


def _settings(stored: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each setting's path and value. Which env and learner it is has been compared already."""
    env, algorithm = stored["env"], stored["algorithm"]
    model = dict(algorithm["model"] or {})
    description = {"model": model.pop("description")} if "description" in model else {}
    shapes = {"spec": env["spec"]}
    for name in ("agent_state", "global_state"):  # whose width `jax_enable_x64` may change
        shapes[name] = json.loads(json.dumps(env[name]).replace("64[", "32["))
    shapes["interface"] = env.get("interface")
    if algorithm["settings"].get("network") == "entities":
        shapes["layout"] = env["layout"]
    parts = {
        "options": {name: x for name, x in env["options"].items() if name not in BUFFER_SIZES},
        "env": shapes,
        "settings": algorithm["settings"],
        "algorithm": {"model": model or None},
        "description": description,
        "trainer": stored["trainer"],
    }
    for part, values in parts.items():
        yield from (((part, name), value) for name, value in values.items())
    yield from (((name,), stored[name]) for name in ("views", *_OPTIONS) if name not in _LIMITS)
