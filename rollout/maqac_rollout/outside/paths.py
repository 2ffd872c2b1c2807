"""Tell the path of outside data from that of a maqac dataset, and open it."""

from pathlib import Path

from maqac_envs import Env
from maqac_rollout.outside.arrays import from_array_file, is_array_file
from maqac_rollout.outside.minari_datasets import from_minari, is_minari
from maqac_rollout.types import Row


def is_outside(path: Path) -> bool:
    return is_minari(path) or is_array_file(path)


def read_outside(path: Path, env: Env) -> Row:
    """The rows of a Minari dataset, or of an `.npz` file of plain arrays."""
    return from_minari(path, env) if path.is_dir() else from_array_file(path, env)
