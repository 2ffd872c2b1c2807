"""Whole training runs on envs whose optimal actions and values are known."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from maqac import rollout
from tests.probes import Matching, Probe, small, small_trainer

KEY = jax.random.key(0)
GAMMA = 0.9
NO_ENTROPY = {"initial_temperature": 2e-3, "temperature_lr": 0.0}


@dataclasses.dataclass(frozen=True)
class Exam(Probe):
    """Pays 1 a step if each agent plays its cue, which is -0.5 or 0.5.

    Half of the episodes terminate after 5 steps and show their clock; the rest meet a time limit.
    With discrete actions, 0 and 1 stand for the cues, and the illegal action 2 would pay best.
    With individual rewards, each agent gains by the other's errors.
    """

    discrete: bool = False

    @property
    def spec(self):
        return dataclasses.replace(super().spec, discrete=self.discrete)

    def reset(self, key):
        coins = jax.random.bernoulli(key, shape=(self.agents + 1,))
        state = {"cue": coins[1:] - jnp.float32(0.5), "mortal": coins[0], "step": jnp.int32(0)}
        return state, self.timestep(state, jnp.zeros(self.agents, jnp.float32))

    def features(self, state):
        clock = jax.nn.one_hot(state["step"], self.length) * state["mortal"]
        return jnp.hstack([state["cue"][:, None], jnp.tile(clock, (self.agents, 1))])

    def reward(self, state, action):
        if self.discrete:
            errors = jnp.where(action == 2, -1, jnp.abs(action - 0.5 - state["cue"]))
        else:
            errors = ((action - state["cue"][:, None]) ** 2).sum(-1)
        if self.shared_reward:
            return jnp.full(self.agents, 1 - errors.sum())
        return 1 - errors + 2 * (errors.sum() - errors)

    def timestep(self, state, reward):
        timestep = super().timestep(state, reward)
        terminated = jnp.full(self.agents, timestep.last & state["mortal"])
        mask = timestep.obs.action_mask & (jnp.arange(self.actions) < 2)
        obs = timestep.obs.replace(active=~terminated, action_mask=mask)
        return timestep.replace(obs=obs, terminated=terminated)


CHOICES = Exam(discrete=True, actions=3)
RIVALS = Exam(shared_reward=False)
OWN = {"critic_action": "own"}
CASES = {
    "masac": (Exam(actions=2), "masac", NO_ENTROPY),
    # The rival's errors make a reward noisy, and at the usual rate the actor follows that noise.
    "masac, rivals": (RIVALS, "masac", NO_ENTROPY | {"actor_lr": 5e-4}),
    "masac, discrete": (CHOICES, "masac", NO_ENTROPY | {"initial_temperature": 0.03}),
    "masac, discrete, own action, per agent": (
        CHOICES,
        "masac",
        NO_ENTROPY | OWN | {"initial_temperature": 0.03, "value_per": "agent"},
    ),
    "hasac": (Exam(), "hasac", NO_ENTROPY),
    "matd3, own action": (Exam(), "matd3", OWN | {"target_noise": 0.02}),
    "maddpg, one agent": (Exam(agents=1), "maddpg", {}),
}


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if name == "masac" else pytest.mark.slow) for name in CASES],
)
def test_a_learner_finds_the_optimal_actions_and_values(name):
    env, learner, settings = CASES[name]
    algorithm = small(learner, gamma=GAMMA, **settings)
    trainer = small_trainer(env, algorithm, n_step=1, normalize_rewards=False)
    state, _ = trainer.run(trainer.init(KEY), 1500)
    calmer = trainer.replace(algorithm=algorithm.replace(actor_lr=2e-4, critic_lr=2e-4))
    state, _ = calmer.run(state, 500)

    @jax.jit
    def play(state):
        rows = rollout.collect(KEY, env, trainer.policy(state), steps=5, num_envs=32)
        rows = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), rows)
        obs = state.normalizer.observation(rows.timestep.obs)
        return rows, state.learner.team.q(state.learner.critic.params, obs, rows.action)

    rows, q = jax.device_get(play(state))
    seen = rows.timestep.obs.agent_state
    if env.discrete:
        np.testing.assert_array_equal(rows.action, seen[..., 0] > 0)
    else:
        assert np.abs(rows.action - seen[..., :1]).mean() < 0.07
    mortal = seen[:, 0, 1:].any(-1)
    optimal = (1 - mortal * GAMMA ** (5 - rows.timestep.step)) / (1 - GAMMA)
    assert 0.2 < mortal.mean() < 0.8
    assert np.abs(q / optimal[:, None] - 1).mean() < 0.04


@pytest.mark.slow
def test_3_step_returns_bootstrap_a_time_limit_and_the_entropy_meets_its_target():
    algorithm = small(gamma=GAMMA, initial_temperature=1e-9, temperature_lr=0.0, actor_lr=0.0)
    trainer = small_trainer(Probe(length=5), algorithm, n_step=3)
    state, _ = trainer.run(trainer.init(KEY), 1500)
    assert trainer.run(state, 200)[1]["q_value"] == pytest.approx(10, abs=0.2)

    trainer = small_trainer(Matching(), small(target_entropy_per_dim=-1.0, gamma=0.0))
    state, _ = trainer.run(trainer.init(KEY), 2000)
    assert trainer.run(state, 200)[1]["entropy"] == pytest.approx(-1, abs=0.15)
