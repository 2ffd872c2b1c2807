"""What is learned depends neither on a rare wild number nor on where the rewards' zero is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import maqac
from maqac.envs import Observation, TimeStep
from maqac.training.outliers import Screened
from maqac.training.reward_scale import RewardScale
from tests.probes import Matching, small, small_trainer

KEY = jax.random.key(0)


@jax.jit
def screened(chunks):
    def step(moments, x):
        return moments.screened(x, jnp.ones(len(x), bool))[0], None

    return jax.lax.scan(step, Screened.empty(chunks.shape[2:]), chunks)[0]


@settings(max_examples=30)
@given(
    seed=st.integers(0, 2**31),
    wild=st.sampled_from([300, -1e6, 1e30]),
    copies=st.sampled_from([4, 64]),
    first=st.booleans(),
)
def test_glitches_leave_the_moments_of_the_clean_samples(seed, wild, copies, first):
    rng = np.random.default_rng(seed)
    clean = rng.normal(1, 2, (6400 // copies, copies, 3)).astype(np.float32)
    is_wild = rng.random(clean.shape) < 1e-3
    is_wild[0] = False
    is_wild[0, 0] = first and abs(wild) > 1e3
    found, expected = screened(np.where(is_wild, wild, clean)), np.ma.array(clean, mask=is_wild)
    np.testing.assert_allclose(found.mean, expected.mean((0, 1)), atol=0.02)
    np.testing.assert_allclose(found.deviation, expected.reshape(-1, 3).std(0), rtol=0.02)


@pytest.mark.parametrize("copies", [1, 64])
def test_rare_features_heavy_tails_and_late_changes_are_no_glitches(copies):
    rng, count = np.random.default_rng(0), 64_000
    wakes = np.where(np.arange(count) < count // 2, 1e-9, 1) * rng.normal(size=count)
    columns = [rng.random(count) < 3e-4, rng.exponential(size=count) ** 2, wakes]
    samples = np.stack(columns, -1).astype(np.float32)
    found = screened(samples.reshape(-1, copies, 3))
    np.testing.assert_allclose(found.deviation, samples.std(0), rtol=0.1)


@jax.jit
def scale_of(rewards, terminated):
    def step(scale, row):
        active = jnp.ones_like(row[1])
        obs = Observation(None, None, None, active)
        return scale.after(TimeStep(obs, *row, row[1][:, 0], active[:, 0] * 1, {})), None

    return jax.lax.scan(step, RewardScale.fresh(), (rewards, terminated))[0]


def test_a_prize_at_the_goal_keeps_its_worth_beside_small_costs():
    rng = np.random.default_rng(0)
    at_goal = rng.random((500, 64, 1)) < 2e-4
    rewards = np.where(at_goal, 100, -0.01 * rng.random(at_goal.shape)).astype(np.float32)
    found = scale_of(rewards, at_goal).scaled(rewards, 0.99 * ~at_goal, 0.99, 1)
    np.testing.assert_allclose(found, rewards / np.sqrt((rewards**2).mean()), rtol=1e-3)


@pytest.mark.parametrize("chance", [0, 1e-4, 1])
def test_taking_out_an_offset_shifts_every_return_alike(chance):
    rng, gamma = np.random.default_rng(0), 0.9
    ends = rng.random((500, 64, 1)) < chance
    scale = scale_of(rng.normal(100, 1, ends.shape).astype(np.float32), ends)

    def value(rewards, *, terminates):
        """Without a termination, the last reward goes on for ever."""
        discounts = np.r_[np.full(len(rewards) - 1, gamma), 0 if terminates else gamma]
        learned = np.float64(scale.scaled(np.float32(rewards), np.float32(discounts), gamma, 1))
        weights = gamma ** np.arange(len(rewards))
        weights[-1] /= 1 - discounts[-1]
        return weights @ rewards, weights @ learned

    episodes = [([100.0], True), ([103.0], True)] if chance == 1 else []
    episodes += [([100.0, 101], False), ([98.0, 99, 102], False), ([101.0], False)] * (chance < 1)
    episodes += [([100.0, 99], True), ([100.0] * 5, True)] * (0 < chance < 1)
    true, learned = np.array([value(np.array(x), terminates=end) for x, end in episodes]).T
    slope, shift = np.polyfit(true, learned, 1)
    np.testing.assert_allclose(slope * true + shift, learned, atol=1e-2)
    assert slope > 0.03  # it is 0.01 with the offset left in


class Glitchy(Matching):
    """Once in 1,000 steps a sensor or the reward is off by so much. The sizes may be traced."""

    def __init__(self, sizes):
        super().__init__()
        object.__setattr__(self, "sizes", sizes)

    __hash__, __eq__ = object.__hash__, object.__eq__

    def step(self, key, state, action):
        state, timestep = super().step(key, state, action)
        seen, paid = self.sizes[:2] * jax.random.bernoulli(key, 1e-3, (2,))
        obs = timestep.obs.replace(
            agent_state=timestep.obs.agent_state + seen,
            global_state=timestep.obs.global_state + seen,
        )
        return state, timestep.replace(obs=obs, reward=timestep.reward + paid + self.sizes[2])


@pytest.mark.slow
def test_a_learner_overcomes_glitches_and_offsets(optimized):
    @jax.jit
    def error(sizes):
        trainer = small_trainer(Glitchy(sizes), small(gamma=0.9, actor_average=200), num_envs=16)
        policy = trainer.policy(trainer.run(trainer.init(KEY), 1000)[0])
        return -maqac.rollout.evaluate(KEY, Matching(), policy, episodes=64).returns.mean()

    cases = [(1e6, 0, 0), (0, -1e6, 0), (0, 1e4, 0), (0, 0, 1000), (-1e9, 0, -1000)]
    errors = [float(error(np.float32(x))) for x in cases]
    assert max(errors) < 0.25, errors  # a policy that cannot see has 0.83
