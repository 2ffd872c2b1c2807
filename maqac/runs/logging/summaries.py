"""Turn device metrics into the plain numbers that files and the screen show."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from maqac.training.metrics import EPISODE_COUNTS, EPISODE_MEANS
from maqac_rollout import Evaluation
from maqac_rollout.evaluation import TEAM_RETURN

OVERFLOW = (
    "ran out of Warp's room for contacts or constraints; raise the env's max_contacts, "
    "as in --env-option max_contacts=200, and its max_constraints if you gave that"
)
_OF_ALL = ("mean", "std")  # the returns that are no team's


def summarize_evaluation(evaluation: Evaluation) -> dict[str, Any]:
    """Means over the episodes; each of the env's final metrics keeps its own name."""
    evaluation = jax.device_get(evaluation)
    return {
        **{name: float(np.mean(values)) for name, values in evaluation.metrics.items()},
        "return_mean": float(evaluation.returns.mean()),
        "return_std": float(evaluation.returns.std(dtype=np.float64)),
        "length_mean": float(evaluation.lengths.mean()),
        "episodes": len(evaluation.returns),
    }


def format_return(value: float) -> str:
    """One decimal for a large return, and three for a small one, such as SMAX's 0 to 2."""
    return f"{value:,.{1 if abs(value) >= 10 else 3}f}"


def format_teams(records: Sequence[Mapping[str, Any]], prefix: str = "eval_") -> str:
    """For example "adversary 12.0, agent -14.5", as means over `records`; "" without teams."""
    prefix += TEAM_RETURN
    keys = [x for x in records[0] if x.startswith(prefix) and x[len(prefix) :] not in _OF_ALL]
    means = {key: statistics.fmean(_number(x.get(key)) for x in records) for key in keys}
    return ", ".join(f"{key.removeprefix(prefix)} {format_return(x)}" for key, x in means.items())


def _number(value: float | None) -> float:
    """JSON has null for what is not finite."""
    return float("nan") if value is None else value


def summarize_chunks(chunks: list[tuple[int, dict[str, float]]]) -> dict[str, Any]:
    """Merge the metrics of several `Trainer.run` calls, given with their iterations, into one."""
    summary: dict[str, Any] = {}
    for name in chunks[0][1] if chunks else ():
        if name in EPISODE_COUNTS:
            summary[name] = sum(int(metrics[name]) for _, metrics in chunks)
            continue
        values = np.array([metrics[name] for _, metrics in chunks], float)
        weights = np.array([m["episodes"] if name in EPISODE_MEANS else n for n, m in chunks])
        used = weights > 0
        summary[name] = (
            float(np.average(values[used], weights=weights[used])) if used.any() else None
        )
    return summary
