"""Read a run's `config.json`, and rebuild the objects that it describes."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from maqac.algorithms import ALGORITHMS, Algorithm
from maqac.networks import ContinuousMAQAC, DiscreteMAQAC
from maqac.runs.cells import Cell, list_cells
from maqac.runs.config.migrations import FORMAT_VERSION, migrate
from maqac_envs import EnvSpec, Observation, layouts
from maqac_envs.registry import Task, make
from maqac_envs.validation import require_known
from maqac_rollout import views
from maqac_rollout.history import team_views
from maqac_rollout.views import Views

FILENAME = "config.json"
FROM_PYTHON = "(given in Python)"  # stands for an object that JSON cannot hold
# The env's options that a resumed run may change, since they only prevent overflows.
BUFFER_SIZES = ("max_contacts", "max_constraints")

MODELS = {kind.__name__: kind for kind in (ContinuousMAQAC, DiscreteMAQAC)}


def read_stored(path: Path) -> dict[str, Any]:
    """The contents of a `config.json`, in the present format."""
    with parsing(path):
        stored: dict[str, Any] = json.loads(path.read_bytes())
        version = stored["format_version"]
        if version <= FORMAT_VERSION:
            migrate(stored)
            return stored
    raise ValueError(
        f"{path} has format version {version}, and this maqac reads up to {FORMAT_VERSION}; "
        "upgrade maqac"
    )


@contextlib.contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Report what goes wrong in the block as damage to `path`."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks {error}") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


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

    env_id: str | None  # None for the user's own env
    env_options: dict[str, Any]
    spec: EnvSpec
    observation: Observation  # shapes only
    algorithm: Algorithm | None  # None for the user's own algorithm or module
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
            return cls._parse(stored)

    @classmethod
    def _parse(cls, stored: dict[str, Any]) -> "Config":
        env, trainer, inputs = stored["env"], stored["trainer"], stored["views"]
        spec = EnvSpec(**env["spec"])
        agent_state, global_state = (
            layouts.zeros_from_json(env[name]) for name in ("agent_state", "global_state")
        )
        mask = np.ones((spec.num_agents, spec.action_size), bool)
        return cls(
            env_id=env["id"],
            env_options=dict(env["options"]),
            spec=spec,
            observation=Observation(agent_state, global_state, mask, mask[:, 0]),  # type: ignore[arg-type]
            algorithm=_parse_algorithm(**stored["algorithm"]),
            normalize_observations=trainer["normalize_observations"],
            normalize_rewards=trainer["normalize_rewards"],
            views=None if inputs is None else team_views(views.from_json(inputs)),
            flat_images=stored["algorithm"]["settings"].get("encoder_width") == 0,
            actor_average=stored["algorithm"]["settings"].get("actor_average", 0),
            cells=list_cells(stored["seed"], stored["seeds"], stored["sweep"]),
            is_sweep=stored["seeds"] > 1 or bool(stored["sweep"]),
        )

    def make_env(self, engine: str | None, recordings: str | None = None) -> Task:
        """The run's env, with its own `engine` and `recordings` unless others are given."""
        if self.env_id is None:
            raise ValueError(
                "this run was trained on an env of your own; in Python, pass that env and "
                "maqac.load(folder) to maqac.rollout.evaluate"
            )
        options = self.env_options | ({"engine": engine} if engine else {})
        if recordings is not None:
            if "recordings" not in options:
                raise ValueError(f"data gives traffic its recordings; {self.env_id} takes none")
            options |= {"recordings": recordings, "slots": None}
        try:
            env = make(self.env_id, **options)
        except ValueError as error:
            if recordings is None and options.get("recordings") is not None and not engine:
                raise ValueError(
                    f"the run's own recordings are out of reach ({error}); name others with --data"
                ) from error
            raise
        # With as many slots as in training, a policy that tells them apart can drive too.
        if env.spec.num_agents < self.spec.num_agents and "slots" in options:
            options["slots"] = self.spec.num_agents
            return make(self.env_id, **options)
        return env


def _parse_algorithm(
    name: str | None, settings: dict[str, Any], model: dict[str, Any] | None, **_: Any
) -> Algorithm | None:
    if name is None or (model and model["name"] is None):
        return None
    require_known("algorithm", name, ALGORITHMS)
    return ALGORITHMS[name](**settings, **({"model": parse_model(model)} if model else {}))


def parse_model(model: dict[str, Any] | None) -> Any:
    """The model that was passed in; None if there was none, or if it was the user's own."""
    if not model or model["name"] is None:
        return None
    require_known("model", model["name"], MODELS)
    options: Any = {k: tuple(v) if type(v) is list else v for k, v in model["options"].items()}
    return MODELS[model["name"]](**options)


def not_a_run(folder: Path) -> str:
    if not folder.exists():
        return f"{folder} does not exist; give the folder that `maqac train` printed"
    nearby = [*sorted(folder.glob(f"*/{FILENAME}")), *(p / FILENAME for p in folder.parents[:2])]
    hints = [f"; did you mean {path.parent}?" for path in nearby if path.is_file()]
    return f"{folder} is not a run folder: it has no {FILENAME}{hints[0] if hints else ''}"
