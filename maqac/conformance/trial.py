"""One learner in training on `Cues`. The checks share its compiled programs and results."""

import functools
from typing import Any

import jax
import numpy as np
from jax import Array

from maqac.conformance.cues import Cues
from maqac.learners import Algorithm
from maqac.training.policy import Policy
from maqac.training.state import Drawn, TrainState
from maqac.training.trainer import Trainer, steps_per_iteration
from maqac_envs import Observation
from maqac_rollout import Row, collect

_ENVS = 16
_SIZES: dict[str, Any] = {
    "updates_per_step": 1,
    "n_step": 1,
    "warmup_steps": 1024,
    "replay_size": 20_000,
}


class Trial:
    def __init__(self, algorithm: Algorithm, *, discrete: bool, steps: int) -> None:
        self.key, self.env = jax.random.key(0), Cues(discrete)
        self.trainer = Trainer(self.env, algorithm, num_envs=_ENVS, **_SIZES)
        self.trainer.validate()
        if self.trainer.experience.needs_data:
            self.trainer = self.trainer.replace(data=self.examples)
        self._iterations = max(steps // max(steps_per_iteration(self.trainer), _ENVS), 1)
        self.warmed_up: TrainState = self.trainer.start(self.key)
        for _ in range(self.trainer.warmup_iterations):
            self.warmed_up = self.trainer.collect(self.warmed_up, warming_up=np.True_)
        self.drawn: Drawn = self.trainer.draw(self.warmed_up)

    @functools.cached_property
    def examples(self) -> Row:
        """Episodes [E, T, ...] of the best policy."""
        rows: Row = collect(self.key, self.env, self.env.expert, steps=32, num_envs=_ENVS)
        return rows

    @functools.cached_property
    def obs(self) -> Observation:
        """[N, ...]: observations that an episode can start with."""
        reset = jax.jit(jax.vmap(self.env.reset))
        obs: Observation = reset(jax.random.split(self.key, 256))[1].obs
        return obs

    @functools.cached_property
    def updated(self) -> Any:
        """The learner's state and metrics after the first iteration."""
        return self.trainer.learn(self.warmed_up.learner, self.drawn)

    @functools.cached_property
    def trained(self) -> TrainState:
        return self.advanced(self.warmed_up, self._iterations)

    def advanced(self, state: TrainState, iterations: int) -> TrainState:
        """As `Trainer.run` would leave it."""
        for _ in range(iterations):
            learner, _ = self.trainer.learn(state.learner, self.trainer.draw(state))
            state = self.trainer.collect(state, warming_up=np.False_).replace(learner=learner)
        return state

    def actions(
        self, state: TrainState, obs: Observation, *, explore: bool = False, seed: int = 0
    ) -> Array:
        """[2, N, ...]: those of an episode's first two steps, if both show `obs` [N, ...]."""
        policy = self.trainer.policy(state).replace(explore=explore)
        actions: Array = _first_actions(jax.random.key(seed), policy, obs)
        return actions


@jax.jit
def _first_actions(key: Array, policy: Policy, obs: Observation) -> Array:
    def play(keys: Array, obs: Observation) -> Array:
        def step(memory: Any, key: Array) -> Any:
            return policy.step(key, memory, obs)[:2]

        actions: Array = jax.lax.scan(step, policy.initial_memory(), keys)[1]
        return actions

    return jax.vmap(play, out_axes=1)(jax.random.split(key, (len(obs.active), 2)), obs)
