from pathlib import Path

from maqac_envs import Env
from maqac_rollout.converters.arrays import is_array_file
from maqac_rollout.converters.minari_envs import is_minari
from maqac_rollout.data_sources import read_data
from maqac_rollout.types import Row


def is_outside(path: Path) -> bool:
    return is_minari(path) or is_array_file(path)


def read_outside(path: Path, env: Env) -> Row:
    return next(read_data(path, env))
