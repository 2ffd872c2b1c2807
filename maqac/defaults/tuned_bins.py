"""When a task's tuned bins suit a learner, and how far they reach."""

from typing import Any

import jax
import numpy as np

from maqac.defaults import recipes
from maqac.learners import GAIL, Algorithm, registry
from maqac.learners.model_checks import WITH_BINS

_LONGEST_HORIZON = 10_000  # steps, for a discount of 1


def suit(learner: Algorithm, overrides: dict[str, Any]) -> bool:
    """Bins are laid out for normalised rewards, and for our own critic and its loss."""
    if "critic_bins" in overrides or "critic_bins" not in registry.inherited(type(learner)):
        return bool(getattr(learner, "critic_bins", 0))
    is_ours = all(registry.is_ours(learner, x) for x in ("critic_loss", "make_model"))
    is_scaled = overrides.get("normalize_rewards") is not False and not isinstance(learner, GAIL)
    return is_ours and is_scaled


def without(entry: dict[str, Any]) -> dict[str, Any]:
    """A task's settings, without its bins and what was tuned to go with them."""
    if "critic_bins" not in entry:
        return entry
    return {name: x for name, x in entry.items() if name not in WITH_BINS}


def stale(
    stored: dict[str, Any], env_id: str | None, overrides: dict[str, Any], *, is_other_task: bool
) -> set[str]:
    """Those of a learner's `stored` settings for its bins that a new run must choose again."""
    names, gamma = set(), stored.get("gamma")
    is_unwanted = overrides.get("critic_bins") == 0 or overrides.get("model") is not None
    if is_other_task or is_unwanted or overrides.get("normalize_rewards") is False:
        tuned = recipes.TUNED.get(env_id or "", {})
        names = {"critic_bins", *(x for x in WITH_BINS if x in tuned and stored.get(x) == tuned[x])}
    if isinstance(gamma, float) and stored.get("value_limit") == _value_limit(gamma):
        names.add("value_limit")
    return names


def fit_value_limit(
    learner: Algorithm, chosen: registry.Resolved, overrides: dict[str, Any], gammas: Any
) -> Algorithm:
    """`learner` with bins that reach the values of normalised rewards at each of these `gammas`.

    A limit that the user has set, in `overrides` or in the `chosen` learner, stays.
    """
    is_free = not isinstance(chosen, Algorithm) and "value_limit" in registry.inherited(chosen)
    if not is_free or "value_limit" in overrides or not getattr(learner, "critic_bins", 0):
        return learner
    if isinstance(gammas, jax.core.Tracer):
        return learner
    return learner.replace(value_limit=_value_limit(float(np.max(gammas))))


def _value_limit(gamma: float) -> int:
    """The value of earning twice the typical reward for ever."""
    return round(2 / max(1 - gamma, 1 / _LONGEST_HORIZON))
