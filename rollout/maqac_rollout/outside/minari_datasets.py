from pathlib import Path
from typing import Any

from maqac_rollout.converters.minari_envs import recorded_specs


def recorded_env(path: Path) -> tuple[str, dict[str, Any]] | None:
    return next(((x.name, x.options) for x in recorded_specs(path) if not x.wrappers), None)
