"""What keeps a long run's return steady: falling rates and an averaged actor."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import maqac
from tests.learners.batches import KEY, LEARNERS, made_up, update
from tests.probes import SMALL, Matching, small


@pytest.mark.parametrize("learner", LEARNERS)
def test_after_one_half_life_the_rates_are_half(learner):
    algorithm, state, batch = made_up(learner, rate_half_life=1e6)
    state = state.replace(updates=jnp.int32(1e6))
    halved = algorithm.replace(
        rate_half_life=0.0, actor_lr=algorithm.actor_lr / 2, critic_lr=algorithm.critic_lr / 2
    )
    ours, expected = (update(x, state, batch)[0].params for x in (algorithm, halved))
    chex.assert_trees_all_close(ours, expected, atol=1e-6)


@pytest.mark.parametrize("learner", ["masac", "matd3"])
def test_the_average_follows_a_plain_loop_and_plays_unless_exploring(learner):
    algorithm, state, batch = made_up(learner, actor_average=3)
    plain, bare, _ = made_up(learner)
    expected = np.asarray(state.actor.params["output"]["bias"], float)
    for count in range(1, 41):
        state, bare = update(algorithm, state, batch)[0], update(plain, bare, batch)[0]
        expected += (state.actor.params["output"]["bias"] - expected) / np.clip(count / 10, 1, 3)
    np.testing.assert_allclose(state.params["params"]["actor"]["output"]["bias"], expected, 1e-5)
    chex.assert_trees_all_close(state.actor, bare.actor, atol=1e-6)

    def actions(explore, actor):
        expected = plain.act(KEY, bare.replace(actor=actor), batch.obs, explore=explore)
        return algorithm.act(KEY, state, batch.obs, explore=explore), expected

    np.testing.assert_array_equal(*actions(True, state.actor))
    np.testing.assert_array_equal(*actions(False, state.actor.replace(params=state.average)))
    assert not np.allclose(*actions(False, state.actor), atol=1e-4)


def test_the_average_is_stored_and_starts_the_next_run():
    options = {"steps": 400, "progress": False, **SMALL}
    first = maqac.train(Matching(), small(actor_average=5), **options)
    policy = maqac.load(first.run_dir, algorithm=small())  # which need not repeat the setting
    chex.assert_trees_all_equal(policy.learner.average, first.policy.learner.average)
    trainer = maqac.Trainer(Matching(), small(actor_average=9), initial_policy=policy, **SMALL)
    learner = trainer.init(jax.random.key(0)).learner
    chex.assert_trees_all_equal(learner.actor.params, learner.average, policy.learner.average)
