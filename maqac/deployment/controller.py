"""A policy at the controls of a PettingZoo or Gymnasium env."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from maqac.deployment.agents import Adapted, Hosted
from maqac.deployment.decision import State, decide, first_state
from maqac.deployment.signature import require_single
from maqac_rollout.views import REWARDS

_decide = jax.jit(decide)


class Controller:
    """Answers an env's own observations with its own actions, and remembers one episode."""

    def __init__(self, policy: Any, env: Any = None, key: Array | None = None) -> None:
        require_single(policy)
        if key is None and policy.explore:
            raise ValueError("a policy that explores needs a key")
        self._policy, self._env = policy, env
        self._key = jax.random.key(0) if key is None else key
        self._agents = (Hosted if policy.interface else Adapted).of(policy, env)
        self._state: State | None = None

    def reset(self) -> None:
        """Forget the episode. Call this whenever the env is reset."""
        self._state = None

    def __call__(self, observations: Any, infos: Any = None, rewards: Any = None) -> Any:
        """The action for `env.step`, from what the last `reset` or `step` gave.

        `infos` may hold action masks. `rewards` is needed only by a policy with a view of them.
        """
        observations = self._present(observations)
        obs = self._agents.observation(observations, infos)
        reward = np.zeros(len(obs.active), np.float32)
        if self._state is not None and self._reads_rewards:
            if rewards is None:
                raise ValueError("this policy sees its rewards, so pass them after every step")
            reward = self._agents.reward(rewards)
        state = self._state or first_state(self._policy, obs)
        self._state, action = _decide(self._policy, self._key, state, obs, reward)
        if self._policy.explore:
            self._key = jax.random.fold_in(self._key, 1)
        return self._agents.answer(np.asarray(action), observations)

    def _present(self, observations: Any) -> Any:
        """Without the last observations of agents that have left, if the env can tell."""
        if not self._agents.has_names:
            return observations
        if not isinstance(observations, Mapping):
            raise ValueError(
                "this policy takes an Observation, or a dict of observations by agent, not "
                f"{type(observations).__name__}"
            )
        names = observations if self._env is None else self._env.agents
        return {name: x for name, x in observations.items() if name in names}

    @property
    def _reads_rewards(self) -> bool:
        views = (self._policy.views or {}).values()
        return any(x.data_col == REWARDS and x.used_for_compute_actions for x in views)
