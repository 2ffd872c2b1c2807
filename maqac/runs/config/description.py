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

import maqac
from maqac import settings
from maqac.algorithms import ALGORITHMS, Algorithm
from maqac.algorithms.model_checks import MODEL_SETTINGS
from maqac.runs.config.migrations import FORMAT_VERSION
from maqac.runs.config.reading import FROM_PYTHON, MODELS
from maqac.runs.plan import Plan
from maqac.training.trainer import input_views
from maqac_envs import layouts
from maqac_envs.registry import Task
from maqac_envs.traffic.simulation.scene_loading import as_list
from maqac_rollout import views
from maqac_rollout.datasets import storable_options

_PACKAGES = ("jax", "flax", "optax", "mujoco-core", "mujoco-mjx", "gymnasium", "jaxmarl", "numpy")


def describe(plan: Plan) -> bytes:
    """The contents of `config.json`."""
    env, algorithm = plan.trainer.env, plan.trainer.algorithm
    obs = jax.eval_shape(lambda: env.reset(jax.random.key(0)))[1].obs
    inputs = input_views(plan.trainer)
    config = {
        "format_version": FORMAT_VERSION,
        "env": {
            "id": env.id if isinstance(env, Task) else None,
            "options": _options(env) if isinstance(env, Task) else {},
            "spec": dataclasses.asdict(env.spec),
            "agent_state": layouts.to_json(obs.agent_state),
            "global_state": layouts.to_json(obs.global_state),
        },
        "algorithm": _describe_algorithm(algorithm),
        "trainer": settings.values(plan.trainer),
        "views": None if inputs is None else views.to_json(inputs),
        **{name: value for name, value in vars(plan).items() if name != "trainer"},
        "device": jax.local_devices()[0].device_kind,
        "versions": {
            "maqac": maqac.__version__,
            "python": platform.python_version(),
            **_versions(),
        },
    }
    return as_json(config)


def as_json(config: dict[str, Any]) -> bytes:
    return json.dumps(config, indent=2, default=lambda x: np.asarray(x).item()).encode() + b"\n"


def _options(env: Task) -> dict[str, Any]:
    """Paths become absolute, so that the run opens from any folder."""
    options = storable_options(env.options)
    if env.options.get("recordings") is not None:
        given = as_list(options.get("recordings", FROM_PYTHON))
        paths = (Path(x).expanduser() if isinstance(x, str) else None for x in given)
        pairs = zip(given, paths, strict=True)
        options["recordings"] = [str(p.resolve()) if p and p.exists() else x for x, p in pairs]
    return options


def _versions() -> dict[str, str]:
    versions = {}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # an absent extra
            versions[name] = importlib.metadata.version(name)
    return versions


def _describe_algorithm(algorithm: Algorithm) -> dict[str, Any]:
    """`name` is None for a class of the user's. `model` is None unless one was passed in."""
    names = {kind: name for name, kind in ALGORITHMS.items()}
    model = getattr(algorithm, "model", None)
    values = settings.values(algorithm)
    if "encoder_width" in values and not algorithm.reads_images:  # `initial_params` overrule it
        values["encoder_width"] = 0
    described: dict[str, Any] | None = None
    if model is not None:
        values = {name: value for name, value in values.items() if name not in MODEL_SETTINGS}
        described = {"name": None, "options": {}}  # code cannot be stored, so `load` asks for it
        if type(model) in MODELS.values() and model.activation is jax.nn.relu:
            fields = {field.name for field in dataclasses.fields(model)}
            stored = sorted(fields - {"activation", "parent", "name"})
            options = {name: getattr(model, name) for name in stored}
            described = {"name": type(model).__name__, "options": options}
    return {
        "name": names.get(type(algorithm)),
        "settings": values,
        "model": described,
        "given_initial_params": getattr(algorithm, "initial_params", None) is not None,
    }
