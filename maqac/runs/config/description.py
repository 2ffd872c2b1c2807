"""Write down a planned run, as its `config.json`."""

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
from maqac.runs.config.env import StoredEnv
from maqac.runs.config.learner import StoredLearner
from maqac.runs.config.record import FILENAME, StoredRun, read_written
from maqac.runs.options import LIMITS
from maqac.runs.plan import Plan
from maqac.training.setup import input_views
from maqac.version import __version__
from maqac_envs.files import write_atomically
from maqac_rollout import views

_PACKAGES = ("jax", "flax", "optax", "mujoco-core", "mujoco-mjx", "gymnasium", "jaxmarl", "numpy")


def record_of(plan: Plan) -> StoredRun:
    """The record as it will be read again, with JSON's own types."""
    inputs, learner = input_views(plan.trainer), StoredLearner.of(plan.trainer.algorithm)
    unswept = {name: x for name, x in learner.settings.items() if name not in plan.sweep}
    held_out = plan.held_out and plan.held_out.sources
    options: dict[str, Any] = plan.options() | {"held_out": held_out, "devices": plan.asked_devices}
    record = StoredRun(
        **options,
        env=StoredEnv.of(plan.trainer.env).with_shapes(plan.trainer.env),
        algorithm=dataclasses.replace(learner, settings=unswept),
        trainer=settings.values(plan.trainer),
        views=None if inputs is None else views.to_json(inputs),
        identity=plan.identity,
        device=jax.local_devices()[0].device_kind,
        versions={"maqac": __version__, "python": platform.python_version(), **_versions()},
    )
    record = StoredRun.parse(json.loads(_as_json(record.to_json())))
    return dataclasses.replace(record, checksum=record.checksum_of(views=record.has_history))


def describe(plan: Plan) -> bytes:
    """The contents of `config.json`."""
    return _as_json(record_of(plan).to_json())


def write(run_dir: Path, description: bytes) -> None:
    write_atomically(run_dir / FILENAME, description)


def write_limits(run_dir: Path, plan: Plan) -> None:
    """Note what a resumed run may change. The file keeps its format version."""
    written = read_written(run_dir / FILENAME)
    amended = written | {name: getattr(plan, name) for name in LIMITS}
    if written["env"]["id"] is not None:
        now, options = StoredEnv.of(plan.trainer.env), written["env"]["options"]
        renewed = {*now.changeable, *plan.identity.env.keys() & options.keys()}  # a file may move
        kept = {name: x for name, x in options.items() if name not in now.changeable}
        changed = {name: x for name, x in now.options.items() if name in renewed}
        amended["env"] = written["env"] | {"options": kept | changed}
    if "identity" in written:
        amended["data"] = plan.data
        amended["identity"] = {
            part: written["identity"].get(part, {}) | found
            for part, found in vars(plan.identity).items()
        }
    if amended != written:
        write(run_dir, _as_json(amended))


def _as_json(config: dict[str, Any]) -> bytes:
    return json.dumps(config, indent=2, default=lambda x: np.asarray(x).item()).encode() + b"\n"


def _versions() -> dict[str, str]:
    versions = {}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # an absent extra
            versions[name] = importlib.metadata.version(name)
    return versions
