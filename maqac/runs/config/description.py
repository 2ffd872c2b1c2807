"""Write down every resolved setting of a run, as its `config.json`."""

import contextlib
import dataclasses
import importlib.metadata
import json
import platform
from pathlib import Path
from typing import Any

import jax
import numpy as np

from maqac import settings
from maqac.runs.config import checksums
from maqac.runs.config.env import StoredEnv
from maqac.runs.config.learner import StoredLearner
from maqac.runs.config.reading import FILENAME
from maqac.runs.migrations import FORMAT_VERSION
from maqac.runs.plan import Plan
from maqac.training.trainer import input_views
from maqac.version import __version__
from maqac_envs import layouts
from maqac_envs.files import write_atomically
from maqac_envs.hosted.env import interface_of
from maqac_rollout import views

_PACKAGES = ("jax", "flax", "optax", "mujoco-core", "mujoco-mjx", "gymnasium", "jaxmarl", "numpy")


def describe(plan: Plan) -> bytes:
    """The contents of `config.json`."""
    env, algorithm = plan.trainer.env, plan.trainer.algorithm
    obs = jax.eval_shape(lambda: env.reset(jax.random.key(0)))[1].obs
    inputs, interface = input_views(plan.trainer), interface_of(env)
    config = {
        "format_version": FORMAT_VERSION,
        "env": {
            **dataclasses.asdict(StoredEnv.of(env)),
            "spec": layouts.spec_to_json(env.spec),
            "layout": layouts.entities_to_json(env.spec),
            "agent_state": layouts.to_json(obs.agent_state),
            "global_state": layouts.to_json(obs.global_state),
            **({"interface": interface.to_json()} if interface else {}),
        },
        "algorithm": dataclasses.asdict(StoredLearner.of(algorithm)),
        "trainer": settings.values(plan.trainer),
        "views": None if inputs is None else views.to_json(inputs),
        **{name: value for name, value in vars(plan).items() if name != "trainer"},
        "held_out": plan.held_out and plan.held_out.sources,
        "device": jax.local_devices()[0].device_kind,
        "versions": {
            "maqac": __version__,
            "python": platform.python_version(),
            **_versions(),
        },
    }
    return _as_json(config | {"checksums": checksums.of(json.loads(_as_json(config)))})


def write(run_dir: Path, description: bytes) -> None:
    write_atomically(run_dir / FILENAME, description)


def write_limits(run_dir: Path, plan: Plan) -> None:
    """Note an extension, and the env's changeable options. The file keeps its format version."""
    stored = json.loads((run_dir / FILENAME).read_bytes())
    extended = stored | {"steps": plan.steps, "minutes": plan.minutes}
    if stored["env"]["id"] is not None:
        now = StoredEnv.of(plan.trainer.env)
        kept = {k: v for k, v in stored["env"]["options"].items() if k not in now.changeable}
        changed = {name: value for name, value in now.options.items() if name in now.changeable}
        extended["env"] = stored["env"] | {"options": kept | changed}
    if extended != stored:
        write(run_dir, _as_json(extended))


def _as_json(config: dict[str, Any]) -> bytes:
    return json.dumps(config, indent=2, default=lambda x: np.asarray(x).item()).encode() + b"\n"


def _versions() -> dict[str, str]:
    versions = {}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # an absent extra
            versions[name] = importlib.metadata.version(name)
    return versions
