"""What differs when a run goes on that an older maqac began."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from maqac.training.trainer import Trainer
from maqac_rollout.packing import Packed


def require_resumable(run_dir: Path, written: dict[str, Any]) -> None:
    if written["format_version"] == 1:
        raise ValueError(
            f"{run_dir} has format version 1, whose checkpoints hold no replay and no envs; start "
            "a new run from its actor, with init"
        )


def with_data_as_saved(trainer: Trainer, arrays: Collection[str]) -> Trainer:
    """Runs that began before format 5 hold their dataset with its padding, and go on doing so."""
    is_packed = any(name.startswith(("replay.states.", "data.states.")) for name in arrays)
    if is_packed or not isinstance(data := trainer.data, Packed):
        return trainer
    return trainer.replace(data=data.unpacked(data.rows))
