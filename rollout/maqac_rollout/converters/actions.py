"""Recorded actions as a learner has them: in [-1, 1], or as the number of a choice."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from maqac_envs.hosted.actions import Choices, Ranges
from maqac_rollout.converters.fields import Field, leading

_ROUNDING = 1e-6  # the share of a bound by which an action may pass it
# Where a Box lacks a bound, far values crowd at the ends of [-1, 1]. A learner's small error there
# must not be more than this share of the value, or of 1.
_LEARNERS_ERROR, _MOST_LOST = 3e-3, 0.05


@dataclasses.dataclass(frozen=True)
class ActionReader:
    bounds: Any = None  # the user's (low, high), in place of the env's
    clip: bool = False
    strict: bool = True  # False for a run that resumes, and keeps the data that it began on

    def continuous(self, field: Field, own: Ranges, counts: ArrayLike) -> NDArray[np.float32]:
        """[N, *own.shape]. Those for which `counts` is false become 0."""
        field, bounds = field.shaped(own.shape), self._bounds(own)
        low, high = np.where(np.isnan(bounds), [[-np.inf], [np.inf]], bounds).reshape(2, *own.shape)
        x, counts = field.values.astype(float), leading(counts, field.values)
        if not self.clip:
            is_within = (x >= low - _ROUNDING * abs(low)) & (x <= high + _ROUNDING * abs(high))
            rule = "be within [{:g}, {:g}]; clip with --clip-actions (clip_actions=True)"
            field.require(is_within | ~counts, f"{rule}, or state the action_bounds", low, high)
        # All the actions are scaled at once, as one action of a Box that is N times as large.
        x, box = np.clip(x, low, high), _repeated(own, bounds, len(x))
        scaled = box.from_env(x)
        if self.strict and np.isnan(bounds).any():
            near = box.to_env(scaled + _LEARNERS_ERROR * np.array([[-1], [1]])).reshape(2, *x.shape)
            is_kept = abs(near - x).max(axis=0) <= _MOST_LOST * np.maximum(abs(x), 1)
            reach = np.ceil(abs(x).max(initial=1, where=counts & np.isfinite(x)))
            rule = "be nearer to 0 for a learner to repeat it in a Box without bounds"
            is_kept |= np.isfinite(high - low) | ~counts
            field.require(is_kept, f"{rule}; {_advice(-reach, reach)}")
        return np.where(counts, scaled.reshape(x.shape), np.float32(0))

    def discrete(self, field: Field, own: Choices, counts: ArrayLike) -> NDArray[np.int32]:
        """[N]. Those for which `counts` is false become 0."""
        self.require_no_bounds()
        low, sizes = np.reshape(own.starts, own.shape), np.reshape(own.sizes, own.shape)
        parts = field.shaped(own.shape).whole(low, low + sizes - 1, counts).reshape(len(field), -1)
        distinct, which = np.unique(parts, axis=0, return_inverse=True)
        return np.array([own.from_env(x) for x in distinct], np.int32)[which.ravel()]

    def require_no_bounds(self) -> None:
        if self.bounds is not None:
            raise ValueError("the env's actions are discrete, so leave out action_bounds")

    def _bounds(self, own: Ranges) -> NDArray[np.float64]:
        """[2, size], with NaN where there is none."""
        if self.bounds is None:
            return own.bounds
        rule = f"action_bounds must be (low, high), two numbers or arrays {list(own.shape)}"
        try:
            low, high = (np.broadcast_to(np.asarray(x, float), own.shape) for x in self.bounds)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{rule}, not {self.bounds!r}") from error
        if not (np.isfinite([low, high]).all() and (low <= high).all()):
            raise ValueError(f"{rule} that are finite and in order, not {self.bounds!r}")
        is_scaled = (low == -1).all() and (high == 1).all()
        if self.strict and None in (*own.low, *own.high) and not is_scaled:
            raise ValueError(
                "action_bounds stretches actions over the env's, which has none; "
                + _advice(low.min(), high.max())
            )
        return np.reshape([low, high], (2, -1))


def _advice(low: float, high: float) -> str:
    return f"give the env bounds, as in --env-option action_bounds=[{low:.10g},{high:.10g}]"


def _repeated(own: Ranges, bounds: NDArray[np.float64], count: int) -> Ranges:
    low, high = (tuple(None if np.isnan(x) else x for x in row) * count for row in bounds.tolist())
    return dataclasses.replace(own, shape=(len(low),), dtype="float64", low=low, high=high)
