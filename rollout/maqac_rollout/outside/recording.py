"""Steps as people record them, checked and lined up as rows. Shapes are those of `episodes`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from maqac_envs import Observation, TimeStep
from maqac_rollout.outside.episodes import Episodes
from maqac_rollout.outside.fields import Field, Fields, leading
from maqac_rollout.types import Row

_ROUNDING = 1e-6  # by which two copies of an observation may differ


class Recording:
    """The arrays of `from_arrays`, for an env with these `agents`."""

    def __init__(self, given: Mapping[str, Any], agents: Sequence[str]) -> None:
        self.fields, self.agents = Fields(given), agents
        self.steps = len(self.fields.peek("actions"))
        self.rewards = self._by_agent("rewards", np.float32)
        self.episodes = Episodes.of(
            self._by_agent("terminations", bool),
            self._by_agent("truncations", bool),
            self._by_agent("active", bool) if self.fields.names("active") else None,
        )
        is_longer = len(self.fields.peek("observations")) > self.steps
        self.has_finals = is_longer or bool(self.fields.names("next_observations"))

    def of_steps(self, name: str) -> Field:
        """An array with an entry for each step."""
        if len(field := self.fields[name]) != self.steps:
            raise ValueError(
                f"{field.name} has {len(field):,} entries, and needs one for each of the "
                f"{self.steps:,} steps in actions"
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
        field, rows = self.fields[name], self.steps + len(episodes.ends)
        if len(field) == rows:
            return read(field)
        if len(field) != self.steps:
            raise ValueError(
                f"{field.name} has {len(field):,} entries, and needs {self.steps:,}, one for each "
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
        row = Row(TimeStep(obs, columns[0], columns[1], columns[2], columns[3], {}), action)
        rows: Row = jax.tree.map(lambda x: x[kept][None], row)
        return rows

    def _by_agent(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        """[N, A], from that, from [N], or from an array [N] for each agent."""
        if self.fields.names(name) not in ([], [name]):
            each = [self.of_steps(f"{name}/{x}").shaped(()).cast(dtype) for x in self.agents]
            return np.stack(each, axis=1)
        field, count = self.of_steps(name), len(self.agents)
        values = field.shaped([1 if field.values.size == self.steps else count]).cast(dtype)
        return np.broadcast_to(values, (self.steps, count))

    def _require_legal(self, actions: NDArray[Any], masks: NDArray[np.bool_]) -> None:
        is_legal = np.take_along_axis(masks, actions[..., None], axis=2)[..., 0]
        for step, agent in np.argwhere(self.episodes.acts & masks.any(axis=2) & ~is_legal)[:1]:
            raise ValueError(
                f"in step {step}, agent {self.agents[agent]} takes an action that its mask forbids"
            )
