"""The env on which learners are checked. Its best policy is known: each agent plays its cue."""

import dataclasses

import jax
import jax.numpy as jnp
from flax.struct import PyTreeNode
from jax import Array

from maqac_envs import Env, EnvSpec, Observation, TimeStep

_AGENTS, _ACTIONS, _LENGTH = 3, 3, 4


class _State(PyTreeNode):
    cue: Array  # [A]: -1 or 1
    tempting: Array  # bool []
    step: Array  # int32 []


@dataclasses.dataclass(frozen=True)
class Cues(Env):
    """The team is paid the share of its active agents that play their cue.

    The cue is played by discrete action 0 or 1, or by the sign of the first dimension. The third
    action is masked for all. The last agent leaves halfway, and the episode terminates.

    A third of the episodes show a temptation and last one step. Betraying the cue then pays 1
    more, but terminates. Playing it meets a time limit, in a state like any other start. So only
    a learner that bootstraps there finds it worthwhile.
    """

    discrete: bool

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec(
            num_agents=_AGENTS, action_size=_ACTIONS, discrete=self.discrete, max_steps=_LENGTH
        )

    def reset(self, key: Array) -> tuple[_State, TimeStep]:
        cue_key, kind_key = jax.random.split(key)
        state = _State(_cues(cue_key), jax.random.bernoulli(kind_key, 1 / 3), jnp.int32(0))
        return state, TimeStep.first(_observed(state))

    def step(self, key: Array, state: _State, action: Array) -> tuple[_State, TimeStep]:
        cue_key, end_key = jax.random.split(key)
        obs = _observed(state)
        share = ((1 + self.agreement(obs, action)) / 2).mean(where=obs.active)
        after = _State(_cues(cue_key), jnp.bool_(False), state.step + 1)
        shown = after.replace(step=jnp.where(state.tempting, 0, after.step))
        falls = state.tempting & (jax.random.uniform(end_key) >= share)
        ends = falls | (after.step >= _LENGTH)
        return after, TimeStep(
            obs=_observed(shown),
            reward=jnp.full(_AGENTS, jnp.where(state.tempting, 1 - share, share), jnp.float32),
            terminated=jnp.full(_AGENTS, ends),
            last=ends | state.tempting,
            step=after.step,
            metrics={},
        )

    def expert(self, key: Array, obs: Observation) -> Array:
        cue: Array = obs.agent_state[..., 0]
        if self.discrete:
            return (cue > 0).astype(jnp.int32)
        return 0.9 * cue[..., None] * obs.action_mask

    def agreement(self, obs: Observation, action: Array) -> Array:
        """[..., A]: from -1 for betraying the cue to 1 for playing it."""
        played = 2 * action - 1 if self.discrete else action[..., 0]
        agreement: Array = jnp.clip(played * obs.agent_state[..., 0], -1, 1)
        return agreement


def is_tempting(obs: Observation) -> Array:
    """bool [..., A]"""
    tempting: Array = obs.agent_state[..., 1] > 0
    return tempting


def _cues(key: Array) -> Array:
    return jax.random.rademacher(key, (_AGENTS,), jnp.float32)


def _observed(state: _State) -> Observation:
    common = jnp.array([state.tempting, state.step / _LENGTH], jnp.float32)
    seen = jnp.column_stack([state.cue, jnp.tile(common, (_AGENTS, 1))])
    active = (jnp.arange(_AGENTS) < _AGENTS - 1) | (state.step < _LENGTH // 2)
    mask = jnp.tile(jnp.arange(_ACTIONS) < _ACTIONS - 1, (_AGENTS, 1))
    return Observation(seen, seen.reshape(1, -1), mask, active)
