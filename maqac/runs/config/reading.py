"""Read a run's `config.json`, and rebuild the objects that it describes."""

import contextlib
import copy
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from maqac.learners import Algorithm, registry
from maqac.runs.cells import Cell, list_cells
from maqac.runs.config import numbers
from maqac.runs.config.env import StoredEnv
from maqac.runs.config.learner import StoredLearner
from maqac.runs.migrations import FORMAT_VERSION, migrate
from maqac_envs import Env, EnvSpec, Observation, layouts, records
from maqac_envs.hosted.interface import Interface
from maqac_envs.records import FROM_PYTHON as FROM_PYTHON
from maqac_rollout import views
from maqac_rollout.history import team_views
from maqac_rollout.views import Views

FILENAME = "config.json"


def contents(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error


def read_stored(path: Path) -> dict[str, Any]:
    """The contents of a `config.json`, in the present format."""
    text = contents(path)
    with parsing(path):
        stored = json_object(text)
        version = field(numbers.whole(stored), "format_version", int, "an integer")
        if version <= FORMAT_VERSION:
            return in_present_format(stored)
    raise ValueError(
        f"{path} has format version {version}, and this maqac reads up to {FORMAT_VERSION}; "
        "upgrade maqac"
    )


def in_present_format(written: dict[str, Any]) -> dict[str, Any]:
    _require_structure(written)
    stored = copy.deepcopy(written) | {"format_version": numbers.whole(written["format_version"])}
    migrate(stored)
    numbers.restore_counts(stored)
    return stored


def _require_structure(written: dict[str, Any]) -> None:
    """Name a part of the wrong kind, which would otherwise fail wherever it is first used."""
    env, algorithm, _ = (
        field(written, x, dict, "an object") for x in ("env", "algorithm", "trainer")
    )
    field(env, "options", dict, "an object")
    field(algorithm, "settings", dict, "an object")
    for part, key in [(algorithm, "model"), (written, "views"), (written, "checksums")]:
        field({key: part.get(key)}, key, dict | None, "an object")
    wrappers = env.get("wrappers", [])
    if not isinstance(wrappers, list) or not all(isinstance(x, dict) for x in wrappers):
        raise ValueError(f"wrappers must be a list of objects, not {wrappers!r}")


@contextlib.contextmanager
def parsing(path: Path, line: int | None = None) -> Iterator[None]:
    """Report what goes wrong in the block as damage to `path`."""
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        if isinstance(error, json.JSONDecodeError):
            line, reason = line or error.lineno, f"it is not JSON ({error.msg})"
        where = f" at line {line}" if line else ""
        raise ValueError(f"{path} is damaged{where}: {reason}") from error


def json_object(text: str | bytes) -> dict[str, Any]:
    if not isinstance(parsed := json.loads(text, object_pairs_hook=_without_repeats), dict):
        raise ValueError("it is not a JSON object")
    return parsed


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Python would keep the last, though the one that a person added is often the first."""
    if len(found := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"it has {max(keys, key=keys.count)!r} twice")
    return found


def field(stored: dict[str, Any], key: str, kind: Any, expected: str) -> Any:
    if isinstance(value := stored[key], bool) or not isinstance(value, kind):
        raise ValueError(f"{key} must be {expected}, not {value!r}")
    return value


def read_learner(path: Path) -> StoredLearner:
    stored = read_stored(path)
    with parsing(path):
        return StoredLearner.parse(stored["algorithm"])


def require_resumable(run_dir: Path) -> None:
    path = run_dir / FILENAME
    read_stored(path)
    if json.loads(path.read_bytes())["format_version"] == 1:
        raise ValueError(
            f"{run_dir} has format version 1, whose checkpoints hold no replay and no envs; start "
            "a new run from its actor, with init"
        )


@dataclasses.dataclass(frozen=True)
class Config:
    """What opening a run needs from its `config.json`."""

    run_dir: Path
    env: StoredEnv
    spec: EnvSpec
    observation: Observation  # shapes only
    interface: Interface | None  # of an env on the host
    learner: StoredLearner
    normalize_observations: bool
    normalize_rewards: bool
    views: Views | None  # None if the learner saw the observation as it is
    flat_images: bool  # the built-in model had no encoder
    actor_average: int  # above 0, the checkpoints hold an averaged actor
    cells: list[Cell]
    is_sweep: bool  # its arrays have a leading axis of cells

    @classmethod
    def read(cls, run_dir: Path) -> "Config":
        path = run_dir / FILENAME
        if not path.is_file():
            raise ValueError(not_a_run(run_dir))
        stored = read_stored(path)
        with parsing(path):
            return cls._parse(run_dir, stored)

    @classmethod
    def _parse(cls, run_dir: Path, stored: dict[str, Any]) -> "Config":
        env, trainer, inputs = stored["env"], stored["trainer"], stored["views"]
        spec = layouts.spec_from_json(env["spec"], env["layout"])
        agent_state, global_state = (
            layouts.zeros_from_json(env[name]) for name in ("agent_state", "global_state")
        )
        mask = np.ones((spec.num_agents, spec.action_size), bool)
        return cls(
            run_dir=run_dir,
            env=StoredEnv.parse(env),
            spec=spec,
            observation=Observation(agent_state, global_state, mask, mask[:, 0]),  # type: ignore[arg-type]
            interface=Interface.from_json(env["interface"]) if env.get("interface") else None,
            learner=StoredLearner.parse(stored["algorithm"]),
            normalize_observations=trainer["normalize_observations"],
            normalize_rewards=trainer["normalize_rewards"],
            views=None if inputs is None else team_views(views.from_json(inputs)),
            flat_images=stored["algorithm"]["settings"].get("encoder_width") == 0,
            actor_average=numbers.whole(stored["algorithm"]["settings"].get("actor_average", 0)),
            cells=list_cells(stored["seed"], stored["seeds"], stored["sweep"]),
            is_sweep=stored["seeds"] > 1 or bool(stored["sweep"]),
        )

    def make_learner(self, given: registry.Learner | None = None) -> Algorithm:
        """The run's learner. A name or a class that is `given` gets the run's settings."""
        if isinstance(given, Algorithm):
            return given
        stored, subject = self.learner, str(self.run_dir)
        learner = stored.require_class(subject) if given is None else registry.resolve(given)
        kind = registry.class_of(learner)
        has_moved = records.short_name(stored.source or "") == kind.__name__
        if not has_moved and not stored.is_of(kind):
            raise ValueError(
                f"{subject} was trained with {stored.title or 'an algorithm of your own'}, "
                f"not with {registry.label(kind)}"
            )
        values = numbers.as_declared(stored.values(learner, subject), kind)
        for name in sorted(values.keys() - {field.name for field in dataclasses.fields(kind)}):
            raise ValueError(f"{subject} has a setting {name}, which {kind.__name__} lacks")
        return registry.build(learner, values)

    def has_shapes_of(self, env: Env) -> bool:
        """Whether the observations of `env` have the run's shapes, in whatever containers."""
        theirs, ours = map(jax.tree.leaves, (_observation(env), self.observation))
        return [x.shape for x in theirs] == [x.shape for x in ours]

    def require_fit(self, env: Env) -> None:
        """Refuse an env whose agents see or do other things than the run's did."""

        def shapes(spec: EnvSpec, obs: Observation) -> str:
            seen = jax.tree.map(lambda x: list(x.shape[1:]), jax.tree.leaves(obs.agent_state))
            kind = "discrete" if spec.discrete else "continuous"
            return f"{spec.action_size} {kind} actions and observations of the shapes {seen}"

        obs = _observation(env)
        if (found := shapes(env.spec, obs)) != (needed := shapes(self.spec, self.observation)):
            raise ValueError(f"this env has {found}, and that of {self.run_dir} had {needed}")


def _observation(env: Env) -> Observation:
    obs: Observation = jax.eval_shape(lambda: env.reset(jax.random.key(0)))[1].obs
    return obs


def not_a_run(folder: Path) -> str:
    if not folder.exists():
        return f"{folder} does not exist; give the folder that `maqac train` printed"
    nearby = [*sorted(folder.glob(f"*/{FILENAME}")), *(p / FILENAME for p in folder.parents[:2])]
    hints = [f"; did you mean {path.parent}?" for path in nearby if path.is_file()]
    return f"{folder} is not a run folder: it has no {FILENAME}{hints[0] if hints else ''}"
