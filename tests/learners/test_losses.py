import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from maqac.learners import losses
from maqac.networks import kernels


def test_squashed_density_matches_the_change_of_variables():
    mu, log_sigma, noise = np.random.default_rng(0).normal(size=(3, 50, 3)) * 0.7
    mask = np.broadcast_to([True, True, False], mu.shape)
    action, log_prob = kernels.squashed_gaussian(mu, log_sigma, noise, mask)
    u = mu + np.exp(log_sigma) * noise
    expected = scipy.stats.norm.logpdf(u, mu, np.exp(log_sigma)) - np.log1p(-(np.tanh(u) ** 2))
    np.testing.assert_allclose(action, np.tanh(u) * mask, atol=1e-6)
    np.testing.assert_allclose(log_prob, expected[:, :2].sum(-1), atol=1e-5)


def test_a_saturated_action_keeps_its_gradient():
    def log_prob(mu):
        return kernels.squashed_gaussian(mu, jnp.zeros(1), jnp.zeros(1), jnp.ones(1, bool))[1]

    assert jax.grad(log_prob)(jnp.array([30.0])) == pytest.approx(2)


def test_a_cautious_value_lies_between_the_two_critics():
    q = jnp.array([[1.0, 5.0], [3.0, 4.0]])
    assert [losses.cautious(q, x).tolist() for x in (1, 0.5, 0)] == [[1, 4], [1.5, 4.25], [2, 4.5]]
    assert losses.cautious(q, -1).tolist() == [3, 5]
    assert losses.cautious(q, 1, judged_by=-q).tolist() == [3, 5]


def test_a_terminal_target_ignores_the_next_value():
    target = losses.td_target(jnp.ones(2), jnp.array([0.5, 0]), jnp.array([4, jnp.nan]))
    assert target.tolist() == [3, 1]


def test_critic_loss_averages_over_the_masked_entries():
    q = jnp.array([[[1.0, 9.0]], [[4.0, 9.0]]])
    target = jnp.array([[2.0, jnp.nan]])
    assert losses.squared_error(q, target, jnp.array([[True, False]])) == 1 + 4
    assert losses.squared_error(q, target, jnp.array([[False, False]])) == 0
