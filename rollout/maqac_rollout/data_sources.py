"""Whatever a run takes as `data`: rows, a dataset of maqac's or Minari's, or a file of arrays."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from maqac_envs import Env
from maqac_envs.archives import entry_paths, read_archive
from maqac_envs.files import user_path
from maqac_rollout import row_checks, streams
from maqac_rollout.converters import arrays, minari_datasets, minari_envs
from maqac_rollout.datasets import read_entries
from maqac_rollout.types import Row

Location = str | os.PathLike[str]


def read_data(
    data: Location | Row, env: Env, *, check: bool = True, clip_actions: bool = False
) -> Iterator[Row]:
    """The data in the env's layout, an entry at a time: all of it, padded, can take gigabytes.

    A run that resumes passes `check=False`, and keeps the data that it began on.
    """
    source = "the data"
    if not isinstance(data, str | os.PathLike):
        parts = iter([data])
    elif minari_envs.is_minari(path := user_path(data)):
        parts = iter([minari_datasets.read_dataset(path, env, clip=clip_actions, strict=check)])
        if check:
            minari_envs.require_recorded_env(path, env)
    elif arrays.is_array_file(path):
        parts = iter([arrays.from_array_file(path, env, clip=clip_actions, strict=check)])
    else:
        parts, source = read_entries(data), f"the dataset {data}"
    before = 0
    for rows in map(streams.fitter(env), parts):
        if clip_actions and jnp.issubdtype(rows.action.dtype, jnp.floating):
            rows = rows.replace(action=np.clip(rows.action, -1, 1))
        if check:
            row_checks.require_values(rows, source, first_row=before)
        before += rows.timestep.last.size
        yield rows


def recorded_envs(data: Location, name: str | None) -> list[tuple[Path, dict[str, Any]]]:
    """The `id`, `source` and `options` of the envs behind `data`, the likeliest first.

    An env that the user's `name` stands for goes by that name. Without a `name`, data that does
    not say how to make its env is refused.
    """
    if minari_envs.is_minari(path := user_path(data)):
        specs = [x for x in minari_envs.recorded_specs(path) if name or not x.wrappers]
        found = [(path, {"id": x.name, "source": x.name, "options": x.options}) for x in specs]
    elif arrays.is_array_file(path):
        found = []
    else:
        found = [(entry, _entry_env(entry, path)) for entry in entry_paths(data)]
    if name is None and not found:
        raise ValueError(
            f"{data} does not say how to make its env; give env, as in gymnasium:Pendulum-v1"
        )
    renamed = {"id": name, "source": name}
    return [(at, x | renamed if minari_envs.names(name, x.get("id")) else x) for at, x in found]


def _entry_env(entry: Path, dataset: Path) -> dict[str, Any]:
    archive = read_archive(entry)
    with archive.parsing():
        env, info = archive.meta["env"], archive.meta["info"]
        # An entry that holds its recording is driven on that, wherever it first came from.
        own = {"recordings": str(dataset.resolve())} if "recording" in info else {}
        return {**env, "id": env["id"], "options": dict(env["options"]) | own}
