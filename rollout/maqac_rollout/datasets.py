"""Datasets: the rows of any policy on any env, stored for cloning and for seeding a replay."""

import itertools
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from maqac_envs import Env, Observation, TimeStep, layouts, records
from maqac_envs.archives import (
    SUFFIX,
    Archive,
    Arrays,
    entry_paths,
    read_archive,
    require_memory,
    write_archive,
)
from maqac_envs.files import user_path
from maqac_envs.tasks import Task
from maqac_rollout import row_checks, streams
from maqac_rollout.traffic.labels import warn_if_outdated
from maqac_rollout.types import Row

_STATES = ("agent_state", "global_state")


def save_dataset(
    folder: str | os.PathLike[str], env: Env, rows: Row, *, name: str | None = None
) -> Path:
    """Add `rows` [E, T, ...], as `collect` gives them for `env`, to a dataset as a new entry.

    The entry is `folder/name.npz`, by default the first free one of `rows_000.npz` and so on.
    Metrics are not stored. A wrong shape, a number that is not finite or an action that is out
    of range or masked raises a ValueError, and nothing is written.
    """
    if not isinstance(env, Env):
        raise ValueError(f"env must be an Env, such as envs.make(id) gives, not {type(env)}")
    streams.require_rows(rows)
    row_checks.require_values(rows)
    rows = streams.require_fit(rows, env, exact=True)
    folder = user_path(folder)
    if name is None:
        numbered = (f"rows_{number:03d}" for number in itertools.count())
        name = next(name for name in numbered if not os.path.lexists(folder / f"{name}{SUFFIX}"))
    return write_entry(folder, name, rows, env)


def write_entry(
    folder: Path,
    name: str,
    rows: Row,
    env: Env,
    *,
    info: Mapping[str, Any] | None = None,
    arrays: Mapping[str, ArrayLike] | None = None,
) -> Path:
    """Write one entry, with the JSON `info` and further `arrays` of whoever made it."""
    if not isinstance(name, str) or not name or name.startswith(".") or Path(name).name != name:
        raise ValueError(f"name must be a plain file name that starts with no dot, not {name!r}")
    obs = rows.timestep.obs
    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[2:], x.dtype), obs)
    described = {
        "id": env.id if isinstance(env, Task) else None,
        **({"source": env.source} if isinstance(env, Task) and env.source else {}),
        "options": _stored(env) if isinstance(env, Task) else {},
        "spec": layouts.spec_to_json(env.spec),
        **{state: layouts.to_json(getattr(one, state)) for state in _STATES},
    }
    columns = {
        **{
            f"{state}/{index}": leaf
            for state in _STATES
            for index, leaf in enumerate(jax.tree.leaves(getattr(obs, state)))
        },
        "action_mask": obs.action_mask,
        "active": obs.active,
        **{key: getattr(rows.timestep, key) for key in ("reward", "terminated", "last", "step")},
        **({} if rows.timestep.cut is None else {"cut": rows.timestep.cut}),
        "action": rows.action,
        **{f"extra/{key}": array for key, array in (arrays or {}).items()},
    }
    path = folder / f"{name}{SUFFIX}"
    write_archive(path, {"env": described, "info": dict(info or {})}, columns)
    return path


def _stored(task: Task) -> dict[str, Any]:
    """What JSON cannot hold of a user's options is marked, since a default may not stand for it."""
    if task.source is None:
        return storable_options(task.options)
    return {name: records.to_json(value) for name, value in task.options.items()}


def storable_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a task's options that JSON can hold."""

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, np.generic | np.ndarray | jax.Array | range):
            return np.asarray(value).tolist()
        raise TypeError(type(value))

    stored = {}
    for name, value in options.items():
        try:
            stored[name] = json.loads(json.dumps(value, default=plain))
        except TypeError:
            continue
    return stored


def load_dataset(folder: str | os.PathLike[str]) -> Row:
    """All entries of a dataset, one after another, as NumPy rows [1, N, ...].

    The final row that each env recorded is marked `last`, so no transition joins two of them.
    Entries with fewer agents than others are padded with inactive ones.
    """
    require_memory(str(folder), sum(Arrays(path).size for path in entry_paths(folder)))
    parts = list(read_entries(folder))
    agents = max(part.action.shape[2] for part in parts)
    has_cut = any(part.timestep.cut is not None for part in parts)
    parts = [streams.with_cut(streams.with_agents(part, agents), has_cut) for part in parts]
    rows: Row = jax.tree.map(lambda *x: np.concatenate(x, axis=1), *parts)
    return rows


def read_entries(folder: str | os.PathLike[str]) -> Iterator[Row]:
    """The rows [1, N, ...] of one entry at a time. They differ at most in the number of agents."""
    archives = [read_archive(path) for path in entry_paths(folder)]
    warn_if_outdated(archives)
    first = None
    for archive in archives:
        part = streams.joined(_read_rows(archive))
        sample = jax.tree.map(lambda x: x[:, :1].copy(), part)
        first = first or sample
        agents = max(first.action.shape[2], sample.action.shape[2])
        found, expected = (
            streams.describe(streams.with_agents(x, agents)) for x in (sample, first)
        )
        if found != expected:
            raise ValueError(
                f"{archive.path} has {found}, but {archives[0].path.name} has {expected}; "
                "keep the data of different envs in different folders"
            )
        yield part


def _read_rows(archive: Archive) -> Row:
    arrays: Mapping[str, Any] = archive.arrays
    with archive.parsing():
        states = []
        for state in _STATES:
            structure: Any = jax.tree.structure(archive.meta["env"][state])
            leaves = [arrays[f"{state}/{index}"] for index in range(structure.num_leaves)]
            states.append(jax.tree.unflatten(structure, leaves))
        obs = Observation(states[0], states[1], arrays["action_mask"], arrays["active"])
        flags = {key: arrays[key] for key in ("reward", "terminated", "last", "step")}
        rows = Row(TimeStep(obs=obs, **flags, metrics={}, cut=arrays.get("cut")), arrays["action"])
    if len({leaf.shape[:2] for leaf in jax.tree.leaves(rows)}) > 1:
        raise ValueError(f"{archive.path} is damaged: its columns differ in length")
    row_checks.require_shapes(rows, str(archive.path))
    return rows
