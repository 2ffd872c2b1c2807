"""Whole training runs on envs whose true values are known."""

import jax
import numpy as np
import pytest

from maqac import rollout
from tests.probes import Clock, Matching, Probe, small_masac, small_trainer

KEY = jax.random.key(0)


def learned_value(env, n_step):
    """The mean Q over replay, with gamma 0.9 and no entropy bonus."""
    algorithm = small_masac(gamma=0.9, initial_temperature=1e-9, temperature_lr=0.0, actor_lr=0.0)
    trainer = small_trainer(env, algorithm, n_step=n_step)
    state, _ = trainer.run(trainer.init(KEY), 1500)
    return trainer.run(state, 200)[1]["q_value"]


@pytest.mark.parametrize("n_step", [1, 3])
def test_a_time_limit_is_bootstrapped(n_step):
    assert learned_value(Probe(length=5), n_step) == pytest.approx(10, abs=0.2)


@pytest.mark.parametrize("n_step", [1, 3])
def test_a_termination_is_not(n_step):
    expected = np.mean([(1 - 0.9**left) / (1 - 0.9) for left in range(1, 6)])
    value = learned_value(Clock(length=5, terminates=True), n_step)
    assert value == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    "env",
    [
        Matching(agents=1, length=1, terminates=True),
        Matching(agents=2, actions=2, length=1, terminates=True),
        Matching(agents=2, length=1, terminates=True, shared_reward=False),
    ],
    ids=["one agent", "team", "rivals"],
)
def test_each_agent_finds_its_best_action(env):
    trainer = small_trainer(env, small_masac(target_entropy_per_dim=-1.0))
    state, _ = trainer.run(trainer.init(KEY), 2000)
    rows = rollout.collect(KEY, env, trainer.policy(state), steps=1, num_envs=100)
    assert np.abs(rows.action - rows.timestep.obs.agent_state).mean() < 0.05
    entropy = trainer.run(state, 200)[1]["entropy"]
    assert entropy == pytest.approx(-1.0 * env.actions, abs=0.25)
