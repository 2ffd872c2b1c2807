"""The metrics that `Trainer.run` adds up on the device."""

from collections.abc import Mapping

import jax.numpy as jnp
import optax
from jax import Array

from maqac_envs import TimeStep
from maqac_rollout.collection import CollectorState

Metrics = dict[str, Array]

EPISODE_COUNTS = ("episodes", "diverged", "overflowed")
EPISODE_MEANS = ("episode_return", "episode_length")
# What else a line of metrics.jsonl holds.
_RECORDED = ("step", "seed", "cell", "sweep", "wall_time", "failed", "eval_return", "eval_length")


def episode_totals(collector: CollectorState, acted_on: TimeStep) -> Metrics:
    """Sums over those of the envs [E] whose episode ends or diverges in the row `acted_on`.

    One that is cut short does not count, nor one that an outside env has lost, as on resuming.
    """
    metrics = acted_on.metrics
    last = collector.timestep.last | (metrics.get("diverged", 0) > 0)
    last &= acted_on.step != collector.cut_at
    faults = ["diverged", *{"overflowed"}.intersection(metrics)]  # only Warp can overflow
    return {
        "episodes": last.sum(dtype=jnp.int32),
        **{name: (last & (metrics.get(name, 0) > 0)).sum(dtype=jnp.int32) for name in faults},
        "episode_return": metrics["episode_return"].sum(where=last),
        "episode_length": metrics["episode_length"].sum(where=last, dtype=jnp.float32),
    }


def learners_means(metrics: Metrics) -> Metrics:
    """The mean of each of a learner's `metrics`; ValueError if they cannot be logged."""
    if not isinstance(metrics, Mapping) or not all(isinstance(name, str) for name in metrics):
        raise ValueError("update must return its new state and a dict of metrics by name")
    for name, value in metrics.items():
        if name in (*EPISODE_COUNTS, *EPISODE_MEANS):
            raise ValueError(f"a learner's metric cannot be called {name!r}, as the run's own is")
        if not isinstance(value, Array):
            raise ValueError(f"the metric {name!r} must be a number, not a {type(value).__name__}")
    return {name: jnp.mean(value) for name, value in metrics.items()}


def require_recordable(metrics: Metrics) -> None:
    """Raise ValueError for a name that would overwrite another in a run folder."""
    for name in metrics:
        if name in _RECORDED:
            raise ValueError(f"a learner's metric cannot be called {name!r}, like the run's own")


def report(ended: Metrics, sums: Metrics, iterations: int | Array) -> tuple[Metrics, Metrics]:
    """Empty episode totals, and the metrics of `iterations` whose own add up to `sums`."""
    metrics = {name: total / iterations for name, total in sums.items()} | ended
    for name in EPISODE_MEANS:
        metrics[name] = ended[name] / ended["episodes"]
    return optax.tree.zeros_like(ended), metrics
