"""Where recorded episodes begin and end, and which row each step belongs to.

Shapes: N steps, K episodes, A agents. An episode has a row for each step and one for its final
observation, which makes M = N + K rows.
"""

import dataclasses
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]


@dataclasses.dataclass(frozen=True)
class Episodes:
    ends: NDArray[np.intp]  # [K]: the last step of each
    acts: Flags  # [N, A]: the agent's action counts in this step
    terminated: Flags  # [N, A]: its return has ended, in this step or before

    @classmethod
    def of(cls, terminations: Flags, truncations: Flags, acts: Flags | None) -> "Episodes":
        """An episode ends when no agent is left. By default an agent acts until it has a flag."""
        done = terminations | truncations
        is_end: Any = _ends(done) if acts is None else done.any(axis=1) & (done | ~acts).all(axis=1)
        is_end[-1] = True
        first = _latest(np.roll(is_end, 1)[:, None])
        if acts is None:
            acts = np.insert(_latest(done)[:-1], 0, -1, axis=0) < first
        terminated = _latest(terminations) >= np.maximum(first, _latest(acts))
        return cls(np.flatnonzero(is_end), acts, terminated)

    @functools.cached_property
    def starts(self) -> NDArray[np.intp]:
        """[K]: the first step of each."""
        return np.insert(self.ends[:-1] + 1, 0, 0)

    @functools.cached_property
    def active(self) -> Flags:
        """[M, A]. An agent that is cut off stays active, so that its value is bootstrapped."""
        return self.before_steps(self.acts, (self.acts & ~self.terminated)[self.ends])

    @property
    def last(self) -> Flags:
        """[M]."""
        return self.before_steps(np.zeros(len(self.acts), bool), True)

    @property
    def step(self) -> NDArray[np.int32]:
        """[M]: the rows since the episode's first."""
        first = _latest(np.roll(self.last, 1)[:, None])[:, 0]
        return (np.arange(len(first)) - first).astype(np.int32)

    def before_steps(self, values: NDArray[Any], final: Any) -> NDArray[Any]:
        """[M, ...], from `values` [N, ...] that precede a step and `final` [K, ...]."""
        return np.insert(values, self.ends + 1, final, axis=0)

    def after_steps(self, values: NDArray[Any], first: Any) -> NDArray[Any]:
        """[M, ...], from `values` [N, ...] that result from a step and `first` [K, ...]."""
        return np.insert(values, self.starts, first, axis=0)


def _ends(done: Flags) -> Flags:
    """[N]. An agent that leaves early may have its flag once, or in all the steps that follow."""
    is_end, gone = np.zeros(len(done), bool), np.zeros(done.shape[1], bool)
    for step in np.flatnonzero(done.any(axis=1)):
        gone |= done[step]
        if gone.all():
            is_end[step], gone[:] = True, False
    return is_end


def _latest(flags: Flags) -> NDArray[np.intp]:
    """For `flags` [N, A]: the last entry up to each one in which the flag is set, or -1."""
    return np.maximum.accumulate(np.where(flags, np.arange(len(flags))[:, None], -1), axis=0)
