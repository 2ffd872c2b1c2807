"""A task in other units is the same task."""

import jax
import numpy as np
import pytest

import maqac
from maqac import envs
from tests.probes import Matching, small, small_trainer


class InUnits(envs.Wrapper):
    """`units` may be traced, so that one program trains in all of them."""

    def __init__(self, env, units):
        super().__init__(env)
        self.scale, self.offset, self.pay = units

    def on_reset(self, state, timestep):
        obs = timestep.obs
        seen = {
            name: getattr(obs, name) * self.scale + self.offset
            for name in ("agent_state", "global_state")
        }
        return state, timestep.replace(obs=obs.replace(**seen), reward=timestep.reward * self.pay)

    def step(self, key, state, action):
        return self.on_reset(*self.env.step(key, state, action))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "settings", "iterations"),
    [
        (small(gamma=0.0), {}, 400),
        (small("mappo", gamma=0.0, rollout_steps=16), {"normalize_rewards": False}, 60),
    ],
    ids=["masac", "mappo"],
)
def test_any_units_learn_alike(learner, settings, iterations):
    @jax.jit
    def error(units):
        env, key = InUnits(Matching(), units), jax.random.key(0)
        trainer = small_trainer(env, learner, **settings)
        policy = trainer.policy(trainer.run(trainer.init(key), iterations)[0])
        return -maqac.rollout.evaluate(key, env, policy, episodes=64).returns.mean() / units[2]

    units = [(1, 0, 1), (1e-6, 0, 1e-6), (1e18, 0, 1e18), (1e-30, 0, 1e30), (1, 1e5, 1e-25)]
    errors = [float(error(np.array(x, np.float32))) for x in units]
    assert max(errors) < 0.03, errors  # a policy that cannot see has 0.83
