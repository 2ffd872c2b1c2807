"""What differs when a run goes on that an older maqac began."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from maqac.learners import Algorithm
from maqac.training.trainer import Trainer
from maqac_rollout.packing import Packed


def require_resumable(run_dir: Path, written: dict[str, Any]) -> None:
    if written["format_version"] == 1:
        raise ValueError(
            f"{run_dir} has format version 1, whose checkpoints hold no replay and no envs; start "
            "a new run from its actor, with init"
        )


def with_bins_as_saved(learner: Algorithm, stored: dict[str, Any]) -> Algorithm:
    """Up to format 5, a learner that was given no `value_limit` had bins up to 200."""
    is_former = stored.get("value_limit") == 200 and getattr(learner, "value_limit", None) == 0
    return learner.replace(value_limit=200) if is_former else learner


def with_data_as_saved(trainer: Trainer, arrays: Collection[str]) -> Trainer:
    """Runs that began before format 5 hold their dataset with its padding, and go on doing so."""
    is_packed = any(name.startswith(("replay.states.", "data.states.")) for name in arrays)
    if is_packed or not isinstance(data := trainer.data, Packed):
        return trainer
    return trainer.replace(data=data.unpacked(data.rows))
