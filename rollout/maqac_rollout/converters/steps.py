"""Steps as people record them, checked and lined up as rows.

Shapes: N steps, K episodes, A agents. An episode has a row for each step and one for its final
observation, which makes M = N + K rows.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from maqac_envs import Observation, TimeStep
from maqac_rollout.converters.fields import Field, Fields, leading
from maqac_rollout.types import Row

_ROUNDING = 1e-6  # by which two copies of an observation may differ


Flags = NDArray[np.bool_]


@dataclasses.dataclass(frozen=True)
class Episodes:
    ends: NDArray[np.intp]  # [K]: the last step of each
    acts: Flags  # [N, A]: the agent's action counts in this step
    terminated: Flags  # [N, A]: its return has ended, in this step or before
    truncated: Flags  # [N, A]: it acts in this step, and is then cut off
    marks_cuts: bool = False  # whether rows have `cut`, for agents that are truncated alone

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
        return cls(np.flatnonzero(is_end), acts, terminated, acts & truncations & ~terminated)

    @functools.cached_property
    def starts(self) -> NDArray[np.intp]:
        """[K]: the first step of each."""
        return np.insert(self.ends[:-1] + 1, 0, 0)

    @functools.cached_property
    def active(self) -> Flags:
        """[M, A]. An agent that is cut off stays active, so that its value is bootstrapped."""
        active = self.before_steps(self.acts, (self.acts & ~self.terminated)[self.ends])
        return active if self.cut is None else active | self.cut

    @functools.cached_property
    def cut(self) -> Flags | None:
        """[M, A]: the agent has just been truncated, and others play on."""
        is_alone = self.truncated & ~np.roll(self.acts, -1, axis=0)
        is_alone[self.ends] = False
        return self.after_steps(is_alone, False) if self.marks_cuts else None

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


class Steps:
    """The arrays of `from_arrays`, for an env with these `agents`."""

    def __init__(self, given: Mapping[str, Any], agents: Sequence[str]) -> None:
        self.fields, self.agents = Fields(given), agents
        self.count = len(self.fields.peek("actions"))
        self.rewards = self._by_agent("rewards", np.float32)
        self.episodes = Episodes.of(
            self._by_agent("terminations", bool),
            self._by_agent("truncations", bool),
            self._by_agent("active", bool) if self.fields.names("active") else None,
        )
        is_longer = len(self.fields.peek("observations")) > self.count
        self.has_finals = is_longer or bool(self.fields.names("next_observations"))

    def of_steps(self, name: str) -> Field:
        """An array with an entry for each step."""
        if len(field := self.fields[name]) != self.count:
            raise ValueError(
                f"{field.name} has {len(field):,} entries, and needs one for each of the "
                f"{self.count:,} steps in actions"
            )
        return field

    def observed(
        self, name: str, read: Callable[[Field], NDArray[Any]], counts: ArrayLike = True
    ) -> NDArray[Any]:
        """[M, ...]: what `read` makes of an array that is seen before each step and after the last.

        `counts` [N] or [N, A] says in which steps an agent is there to see it.
        """
        episodes = self.episodes
        if self.fields.names(f"next_{name}"):
            field, following = self.of_steps(name), self.of_steps(f"next_{name}")
            now, after = read(field), read(following)
            differs = ~np.isclose(now, np.roll(after, 1, axis=0), _ROUNDING, _ROUNDING)
            differs[episodes.starts] = False
            for step in np.nonzero(differs & leading(counts, differs))[0][:1]:
                raise ValueError(
                    f"{field.name}[{step}] differs from {following.name}[{step - 1}]; if an "
                    f"episode or a piece of one ends there, set truncations[{step - 1}]"
                )
            return episodes.after_steps(after, now[episodes.starts])
        field, rows = self.fields[name], self.count + len(episodes.ends)
        if len(field) == rows:
            return read(field)
        if len(field) != self.count:
            raise ValueError(
                f"{field.name} has {len(field):,} entries, and needs {self.count:,}, one for each "
                f"step in actions, or {rows:,}, with a final one for each episode; terminations "
                f"and truncations mark {len(episodes.ends):,} of those"
            )
        if self.has_finals:
            raise ValueError(
                f"{field.name} lacks the final entries that observations has; give next_{name}, or "
                f"{rows:,} entries"
            )
        values = read(field)
        return episodes.before_steps(values, values[episodes.ends])

    def rows(
        self,
        obs: Observation,
        actions: NDArray[Any],
        *,
        shared_reward: bool,
        is_shown: ArrayLike = True,
    ) -> Row:
        """[1, M, ...], from `obs` [M, ...] and `actions` [N, ...] as a learner has them.

        A team's reward is the mean over the agents that are paid, or that `is_shown` [N, A] marks.
        """
        self.fields.require_all_read()
        episodes, rewards = self.episodes, self.rewards
        last, is_cut = episodes.last, episodes.last & episodes.active.any(axis=1)
        terminated = episodes.after_steps(episodes.terminated, False)
        if actions.dtype.kind == "i":
            self._require_legal(actions, np.asarray(obs.action_mask)[~last])
        if shared_reward:
            if (rewards != rewards[:, :1]).any():
                earners = np.logical_or(is_shown, rewards).sum(axis=1, dtype=np.float32)
                mean = rewards.sum(axis=1) / np.maximum(earners, 1)
                rewards = np.broadcast_to(mean[:, None], rewards.shape)
            terminated[:] = (last & ~is_cut & terminated.any(axis=1))[:, None]
        kept: Any = slice(None)
        if not self.has_finals:  # so the step before a cut has no outcome to bootstrap from
            kept, last = ~is_cut, last | np.roll(is_cut, -1)
            if last.all():
                raise ValueError("every step is truncated, so each needs its next_observations")
        columns: Any = episodes.after_steps(rewards, 0), terminated, last, episodes.step
        action: Any = episodes.before_steps(actions, 0)
        cut: Any = episodes.cut
        row = Row(TimeStep(obs, columns[0], columns[1], columns[2], columns[3], {}, cut), action)
        rows: Row = jax.tree.map(lambda x: x[kept][None], row)
        return rows

    def _by_agent(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        """[N, A], from that, from [N], or from an array [N] for each agent."""
        if self.fields.names(name) not in ([], [name]):
            each = [self.of_steps(f"{name}/{x}").shaped(()).cast(dtype) for x in self.agents]
            return np.stack(each, axis=1)
        field, count = self.of_steps(name), len(self.agents)
        values = field.shaped([1 if field.values.size == self.count else count]).cast(dtype)
        return np.broadcast_to(values, (self.count, count))

    def _require_legal(self, actions: NDArray[Any], masks: NDArray[np.bool_]) -> None:
        is_legal = np.take_along_axis(masks, actions[..., None], axis=2)[..., 0]
        for step, agent in np.argwhere(self.episodes.acts & masks.any(axis=2) & ~is_legal)[:1]:
            raise ValueError(
                f"in step {step}, agent {self.agents[agent]} takes an action that its mask forbids"
            )
